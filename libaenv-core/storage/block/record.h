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
  // Identifies the boot and the state directory of the daemon that made the record. A record with another
  // origin than ours was copied with the state directory, or predates a reboot.
  std::string origin;
  DiskReserve reserve;

  [[nodiscard]] bool held_by(const ProcessId& process) const;
  [[nodiscard]] bool referenced() const { return plain_references > 0 || !holders.empty(); }
  // `info` with the counts of references filled in.
  [[nodiscard]] ExportInfo described() const;

  [[nodiscard]] Path folder(const DaemonFiles& files) const { return files.exports() / info.id; }
  [[nodiscard]] Path private_upper_folder(const DaemonFiles& files) const { return folder(files) / "upper"; }
  [[nodiscard]] std::vector<Path> layer_links(const DaemonFiles& files) const;

  // Writes the record. It is synced only for a private upper, since no other export survives a power cut.
  void save(const DaemonFiles& files) const;
  // Atomically renames the folder to a hidden name, so that the next daemon ignores it.
  void hide(const DaemonFiles& files) const;
  // Removes the whole folder, hidden or not.
  void erase(const DaemonFiles& files) const;
};

// Reads every folder of exports/. A record that cannot be read comes back as a dead export, which has a
// reference only if its folder holds a private upper.
std::vector<ExportRecord> read_records(const DaemonFiles& files);

}  // namespace aenv::block
