#pragma once

// Reaching the fetcher: the one process of a state directory that talks to repositories for all readers.
//
// A connection carries one request, framed as in base/rpc.h, whose "op" is one of these:
//   read    A reply that is a number says within how many milliseconds the next will come. The bytes follow
//           the first that is not.
//   forget  Drops cached bytes that turned out to be wrong.
//   watch   Lasts while a layer is open, and has no reply. The fetcher sends a Reporting byte whenever that
//           changes, and until told not to, the reader sends each read's offset and length as two u64.
//   saved   Its reply comes when the remote `layers` are leased. See storage/cache/saved_note.h.
//   admit   For a stub with nothing to check reads by. Like `read`, but no bytes follow. Its layer has
//           then been downloaded, unless its source can be trusted.
//   start, finish, status, trim, stop: see image/lazy/control.h.
// Its "access" lists the environments of storage/cache/source_access.h.

#include <functional>

#include "base/file.h"
#include "base/json_fwd.h"

namespace aenv::cache {

constexpr std::string_view kFetcherProgram = "aenv-cache";
constexpr std::string_view kFetcherPeer = "the fetcher";
// "aenv-cache __fetcher STATE" inherits the lock as descriptor 3 and the listener as 4.
constexpr std::string_view kFetcherWord = "__fetcher";
constexpr std::chrono::seconds kFetcherPatience{30};
constexpr uint64_t kMaxReadBytes = 16 * kMiB;

enum class Reporting : char { kOff = '-', kOn = '+' };
constexpr size_t kReportBytes = 16;

inline Path fetcher_folder(const Path& state_directory) { return state_directory / "run/fetch"; }
inline Path fetcher_socket(const Path& state_directory) { return fetcher_folder(state_directory) / "socket"; }
inline Path fetcher_lock(const Path& state_directory) { return fetcher_folder(state_directory) / "lock"; }
inline Path fetcher_log(const Path& state_directory) { return fetcher_folder(state_directory) / "log"; }

// Starts the fetcher if there is none, and does not wait for it to be ready.
UniqueFd connect_to_fetcher(const Path& state_directory);

void send_to_fetcher(int socket, Json request);

// Sends the request, then lets `receive` read the answer. If the fetcher goes away, a new one is asked.
void ask_fetcher(const Path& state_directory, const Json& request, const std::function<void(int)>& receive);

enum class Purpose {
  kRead,
  kDownload,  // what is fetched does not enter the cache
  kLend,      // for a peer, so no peer is asked
};
// Fills the buffer from the blob of an encoded stub. For one of the PatientReads it gives up sooner.
void read_from_fetcher(const Path& state_directory, const std::string& stub_text, uint64_t offset_bytes,
                       MutableBytes buffer, Purpose purpose);

// Call this before reading a layer whose stub has no trust of its own, and then look for the layer itself.
void admit_stub(const Path& state_directory, const std::string& stub_text);

}  // namespace aenv::cache
