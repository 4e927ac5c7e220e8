#pragma once

#include <string>
#include <vector>

#include "base/disk_reserve.h"
#include "storage/block/export.h"
#include "storage/block/launch.h"

namespace aenv::block {

// All that the next daemon needs to serve an export again. It lies in a folder named for the export, beside
// links to a read-only export's layers, or a private upper.
struct ExportRecord {
  ExportInfo info;
  std::vector<ProcessId> holders;
  uint64_t plain_references = 0;  // those with no holder
  bool private_upper = false;
  // The daemon that made it. A record from another was copied with the state directory, or predates a reboot.
  std::string origin;
  DiskReserve reserve;

  [[nodiscard]] bool held_by(const ProcessId& process) const;
  [[nodiscard]] bool referenced() const { return plain_references > 0 || !holders.empty(); }
  // `info` with the counts of references filled in.
  [[nodiscard]] ExportInfo described() const;

  [[nodiscard]] Path folder(const DaemonFiles& files) const { return files.exports() / info.id; }
  [[nodiscard]] Path private_upper_folder(const DaemonFiles& files) const { return folder(files) / "upper"; }
  [[nodiscard]] std::vector<Path> layer_links(const DaemonFiles& files) const;

  // Only that of a private upper is synced: nothing else means anything after a power cut.
  void save(const DaemonFiles& files) const;
  // Takes the folder out of the next daemon's sight, in one step.
  void hide(const DaemonFiles& files) const;
  // Removes the whole folder, hidden or not.
  void erase(const DaemonFiles& files) const;
};

// The member "disk_reserve" of a record or a request, or the default if it has none.
DiskReserve decode_reserve(const Json& json);

// Every folder of exports/. One whose record cannot be read comes back dead, with a reference only if it
// holds a private upper.
std::vector<ExportRecord> read_records(const DaemonFiles& files);

}  // namespace aenv::block
