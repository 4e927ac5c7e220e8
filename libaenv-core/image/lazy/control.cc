#include "image/lazy/control.h"

#include "base/json.h"
#include "base/process.h"
#include "base/rpc.h"
#include "base/shared_process.h"
#include "base/socket.h"
#include "storage/cache/fetcher_link.h"

namespace aenv::lazy {
namespace {

Deadline soon() { return Deadline::after(cache::kFetcherPatience); }

void ask(const store::Store& store, const Json& request, Deadline deadline) {
  cache::ask_fetcher(store.root(), request,
                     [&](int socket) { receive_reply(socket, cache::kFetcherPeer, deadline); });
}

Json ask_if_running(const store::Store& store, const Json& request) {
  const UniqueFd socket = try_connect_unix(cache::fetcher_socket(store.root()));
  try {
    return socket ? call(socket.get(), request, cache::kFetcherPeer, soon()) : Json();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDisconnected) throw;
    return {};
  }
}

}  // namespace

void begin_start(const store::Store& store, const store::RecordId& id, StartMode mode) {
  // A fetcher cannot shed the hard limits of the job that started it, and no read fails when it is replaced.
  const Json running = fetcher_status(store);
  if (running.is_object() && running.value("on_demand", false) &&
      has_tighter_limits_than_ours(running.at("pid")))
    stop_fetcher(store);
  ask(store, {{"op", "start"}, {"id", id}, {"mode", mode}},
      mode == StartMode::kWarm ? Deadline::never() : soon());
}

void finish_recording(const store::Store& store, const store::RecordId& id) {
  ask_if_running(store, {{"op", "finish"}, {"id", id}});
}

Json fetcher_status(const store::Store& store) { return ask_if_running(store, {{"op", "status"}}); }

void trim_cache(const store::Store& store, uint64_t size_bytes) {
  ask(store, {{"op", "trim"}, {"size", size_bytes}}, Deadline::never());
}

void stop_fetcher(const store::Store& store) {
  const Json answer = ask_if_running(store, {{"op", "stop"}});
  if (!answer.is_string()) return;
  const UniqueFd process = ProcessId::parse(answer.get<std::string>()).open();
  if (process && !wait_readable(process.get(), soon())) fail(ErrorCode::kRetry, "the fetcher does not stop");
}

}  // namespace aenv::lazy
