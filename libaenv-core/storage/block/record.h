#pragma once

#include <string>
#include <vector>

#include "base/disk_reserve.h"
#include "storage/block/export.h"
#include "storage/block/launch.h"

namespace aenv::block {

// All that the next daemon needs to serve an export again. The record is stored in a folder named after the
// export's ID. That folder also holds the links to the layers of a read-only export, or the export's private
// upper if it has one.
struct ExportRecord {
  ExportInfo info;
  std::vector<ProcessId> holders;
  uint64_t plain_references = 0;  // references that have no holder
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
