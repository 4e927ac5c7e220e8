#pragma once

// What the block daemon and its clients say to each other about exports.

#include <cerrno>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/codec.h"
#include "base/file.h"
#include "base/process.h"

namespace aenv::block {

enum class Transport { kUblk, kFuse, kNbd };
std::string_view to_string(Transport transport);
// Parses a transport's name, in any letter case. An unknown name throws kUsage.
Transport parse_transport(std::string_view text);

enum class Use {
  kDisk,
  // Guest memory, which is read-only and is mapped privately by many VMMs. Over FUSE its file may be opened
  // for writing, but refuses writes, ignores hole punching, and keeps its page cache between opens. The
  // export remains for a few seconds after its last holder has released it.
  kMemory,
};
std::string_view to_string(Use use);

struct ExportRequest {
  // Sealed layers, bottom first. The daemon makes its own links to the files, so the caller may remove these
  // paths at any time.
  std::vector<Path> layers;
  // Makes the export writable. The daemon creates the folder and owns what is in it, which includes links to
  // the layers. If an earlier export left a disk there, that disk is served again and `layers` is ignored.
  // Removing the export leaves the folder to the caller.
  std::optional<Path> upper_folder;
  Transport transport = Transport::kNbd;
  // The process whose exit drops the reference. Without a holder, the reference lasts until `remove`.
  std::optional<ProcessId> holder;
  Use use = Use::kDisk;
  // For a new upper: the disk's size, if larger than that of the layers.
  uint64_t size_bytes = 0;
  // Makes the export writable, with an upper that the daemon keeps in the state directory and removes with
  // the export.
  bool private_upper = false;
};

enum class ExportState {
  kLive,
  kStopped,  // no daemon is running; the next daemon will serve the export again
  kDead,     // the export's users have lost their connection to it permanently
};
std::string_view to_string(ExportState state);

struct ExportCounters {
  uint64_t reads = 0;
  uint64_t read_bytes = 0;
  uint64_t writes = 0;
  uint64_t written_bytes = 0;
  uint64_t discards = 0;  // includes write-zeroes requests
  uint64_t flushes = 0;
  uint64_t errors = 0;
  uint64_t zero_copy_reads = 0;
};

struct ExportInfo {
  std::string id;
  // Where users open the export: a device, a file, or an nbd+unix:// URI. It stays the same across restarts
  // of the daemon.
  std::string location;
  // The socket of an NBD export. This path is short enough for a socket's address. It leads through a
  // symbolic link to a folder in the state directory that holds only the socket, and lasts as long as the
  // export. A restarted daemon binds the socket anew, so a client that is to reconnect must be able to see
  // that folder.
  Path nbd_socket;
  std::string nbd_name;
  Transport transport = Transport::kNbd;
  Use use = Use::kDisk;
  bool writable = false;
  ExportState state = ExportState::kLive;
  std::string failure;  // why the export is dead
  uint64_t size_bytes = 0;
  uint64_t layer_count = 0;  // counts only sealed layers
  // The daemon's own paths to the sealed layers, bottom first. Only `stat` fills this in.
  std::vector<Path> layers;
  uint64_t upper_bytes = 0;  // data written since the last restack
  std::optional<Path> upper_folder;
  uint64_t references = 0;  // includes the references of holders
  std::vector<pid_t> holders;
  ExportCounters counters;  // since this daemon started
};

// Returns the position of the export whose ID, location or unique ID prefix is `word`. Throws kNotFound if no
// export matches, and kUsage if several do.
size_t find_export(const std::vector<const ExportInfo*>& exports, std::string_view word);

void serialize(Codec& codec, ExportRequest& request);
void serialize(Codec& codec, ExportInfo& info);

}  // namespace aenv::block
