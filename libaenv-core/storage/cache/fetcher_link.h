#pragma once

// The client of the fetcher, which is the one process of a state directory that talks to repositories for all
// readers. A connection carries one request, framed as in base/rpc.h. fetcher_request.h lists the requests.

#include <functional>

#include "base/codec.h"
#include "base/file.h"
#include "storage/cache/fetcher_request.h"

namespace aenv::cache {

constexpr std::string_view kFetcherProgram = "aenv-cache";
constexpr std::string_view kFetcherPeer = "the fetcher";
// "aenv-cache __fetcher STATE" inherits the lock as descriptor 3 and the listener as 4.
constexpr std::string_view kFetcherArgument = "__fetcher";
constexpr std::chrono::seconds kFetcherTimeout{30};
constexpr uint64_t kMaxReadBytes = 16 * kMiB;

enum class Reporting : char { kOff = '-', kOn = '+' };
constexpr size_t kReportBytes = 16;

inline Path fetcher_folder(const Path& state_directory) { return state_directory / "run/fetch"; }
inline Path fetcher_socket(const Path& state_directory) { return fetcher_folder(state_directory) / "socket"; }
inline Path fetcher_lock(const Path& state_directory) { return fetcher_folder(state_directory) / "lock"; }
inline Path fetcher_log(const Path& state_directory) { return fetcher_folder(state_directory) / "log"; }

// Connects to the fetcher. If none is running, this starts one, and does not wait for it to be ready.
UniqueFd connect_to_fetcher(const Path& state_directory);

// Adds this process's known_access to the request, and sends it.
void send_to_fetcher(int socket, FetcherRequest request);

// The fetcher's replies on one connection.
class FetcherReplies {
 public:
  explicit FetcherReplies(UniqueFd socket = {}) : socket_(std::move(socket)) {}

  [[nodiscard]] int socket() const { return socket_.get(); }
  // Waits for the next reply, and returns its result or throws its error.
  Document next(Deadline deadline);
  // Whether `next` threw an error that may mean that the fetcher is too old for the request.
  [[nodiscard]] bool fetcher_is_outdated() const { return fetcher_is_outdated_; }

 private:
  UniqueFd socket_;
  bool fetcher_is_outdated_ = false;
};

// Sends the request, then lets `receive` read the replies. If the fetcher exits or is outdated, this starts a
// new one and asks again.
void ask_fetcher(const Path& state_directory, const FetcherRequest& request,
                 const std::function<void(FetcherReplies&)>& receive);

enum class Purpose {
  kRead,
  kDownload,  // what is fetched does not enter the cache
  kForPeer,   // the read is on behalf of a peer, so the fetcher does not ask other peers
};
// Fills the buffer from the blob of an encoded stub. Within a OutageRetrier::Scope it gives up after
// kOutageAfter, since the caller then retries.
void read_from_fetcher(const Path& state_directory, const std::string& stub_text, uint64_t offset_bytes,
                       MutableBytes buffer, Purpose purpose);

// Call this before reading a layer whose stub has Trust::kNone. The fetcher may download the layer, so look
// for the layer's file in the store afterwards.
void admit_stub(const Path& state_directory, const std::string& stub_text);

}  // namespace aenv::cache
