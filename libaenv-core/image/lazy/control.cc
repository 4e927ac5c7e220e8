#include "image/lazy/control.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/process.h"
#include "base/rpc.h"
#include "base/shared_process.h"
#include "base/socket.h"
#include "storage/cache/fetcher_link.h"

namespace aenv::lazy {
namespace {

Deadline soon() { return Deadline::after(cache::kFetcherTimeout); }

void ask(const store::Store& store, const cache::FetcherRequest& request, Deadline deadline) {
  cache::ask_fetcher(store.root(), request, [&](cache::FetcherReplies& replies) { replies.next(deadline); });
}

// The result is null if no fetcher is running.
Document ask_if_running(const store::Store& store, const cache::FetcherRequest& request) {
  const UniqueFd socket = try_connect_unix(cache::fetcher_socket(store.root()));
  try {
    return socket ? call_with_document(socket.get(), Document::of(request), cache::kFetcherPeer, soon())
                  : Document();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDisconnected) throw;
    return {};
  }
}

}  // namespace

void serialize(Codec& codec, FetcherStatus& status) {
  codec.required("pid", status.pid);
  codec.optional("on_demand", status.on_demand);
  codec.required("limit_bytes", status.limit_bytes);
  codec.required("requests", status.requests);
  codec.required("fetched_bytes", status.fetched_bytes);
  codec.required("peer_bytes", status.peer_bytes);
  codec.required("origin_bytes", status.origin_bytes);
  codec.required("misses", status.misses);
  codec.required("waiting_ms", status.waiting);
  codec.required("waiting_reads", status.waiting_reads);
  codec.required("recordings", status.recordings);
}

void begin_start(const store::Store& store, const store::RecordId& id, StartMode mode) {
  // A fetcher inherits the hard resource limits of the job that started it, and cannot raise them. If our own
  // limits are looser, replace the fetcher. No read fails when a fetcher is replaced.
  const std::optional<FetcherStatus> running = fetcher_status(store);
  if (running && running->on_demand.value_or(false) && has_tighter_limits_than_ours(running->pid))
    stop_fetcher(store);
  ask(store, {.op = cache::FetcherOp::kStart, .record = id, .mode = mode},
      mode == StartMode::kWarm ? Deadline::never() : soon());
}

void finish_recording(const store::Store& store, const store::RecordId& id) {
  ask_if_running(store, {.op = cache::FetcherOp::kFinish, .record = id});
}

std::optional<FetcherStatus> fetcher_status(const store::Store& store) {
  return ask_if_running(store, {.op = cache::FetcherOp::kStatus})
      .as<std::optional<FetcherStatus>>("the reply of the fetcher");
}

void trim_cache(const store::Store& store, uint64_t size_bytes) {
  ask(store, {.op = cache::FetcherOp::kTrim, .size_bytes = size_bytes}, Deadline::never());
}

void stop_fetcher(const store::Store& store) {
  const auto fetcher = ask_if_running(store, {.op = cache::FetcherOp::kStop})
                           .as<std::optional<ProcessId>>("the reply of the fetcher");
  if (!fetcher) return;
  const UniqueFd process = fetcher->open();
  if (process && !wait_readable(process.get(), soon())) fail(ErrorCode::kRetry, "the fetcher does not stop");
}

}  // namespace aenv::lazy
