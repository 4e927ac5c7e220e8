#include "vm/model/outage.h"

#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "base/stoppable_sleep.h"
#include "storage/cache/outage.h"

namespace aenv::vm {
namespace {

constexpr Milliseconds kOutagePollInterval{250};

// A fetch that is reported as failed at the returned time or later must have begun after this call.
WallTime end_of_next_attempt() { return wall_time() + cache::kOutageAfter; }

std::string find_reason(const Path& state_directory, const VmRecord& record, WallTime failed_since) {
  const Chain& memory = record.checkpoint.memory;
  for (const cache::Outage& outage : cache::list_outages(state_directory)) {
    const bool is_ours =
        outage.upper_folder.empty()
            ? std::ranges::count(memory, std::optional(outage.layer), &SealedLayer::digest) > 0
            : std::ranges::count(outage.upper_folder, Path(record.id.text())) > 0;
    if (is_ours && outage.failed_at >= failed_since) return outage.reason;
  }
  return {};
}

std::string find_awaited_source(const store::Store& store, const VmId& id, WallTime failed_since) try {
  if (cache::list_outages(store.root()).empty()) return {};
  const std::optional<VmRecord> record = VmFolder(store, id).read();
  return record && record->supervisor ? find_reason(store.root(), *record, failed_since) : "";
} catch (const Error&) {
  return {};
}

}  // namespace

std::string awaited_source(const Path& state_directory, const VmRecord& record) {
  return find_reason(state_directory, record, WallTime());
}

void refuse_if_waiting(const Path& state_directory, const VmRecord& record) {
  const WallTime since = end_of_next_attempt();
  const Deadline limit = Deadline::after(4 * cache::kOutageAfter);
  for (;; std::this_thread::sleep_for(kOutagePollInterval)) {
    const std::string source = awaited_source(state_directory, record);
    if (source.empty()) return;
    if (limit.passed() || !find_reason(state_directory, record, since).empty())
      throw waiting_error(record.label(), source);
  }
}

void add_awaited_source(const Path& state_directory, VmRecord& record) {
  if (std::string source = awaited_source(state_directory, record); !source.empty())
    record.runtime[kWaitingForKey] = std::move(source);
}

Error waiting_error(std::string_view vm_label, std::string_view source) {
  return {ErrorCode::kRetry, fmt::format("VM {} is waiting for {}", vm_label, source)};
}

void retry_after_outage(const VmFolder& folder, const VmRecord& record, const std::function<void()>& call) {
  const Path state_directory = folder.path().parent_path().parent_path();
  const auto is_waiting = [&] { return !awaited_source(state_directory, record).empty(); };
  for (;;) {
    try {
      return call();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDisconnected || !is_waiting()) throw;
    }
    while (is_waiting()) std::this_thread::sleep_for(kOutagePollInterval);
  }
}

OutageWatch::OutageWatch(const store::Store& store, const VmId& id,
                         std::function<void(const std::string&)> on_poll) {
  // The thread inherits this mask, so a signal that the caller blocks later cannot be delivered to it.
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &before);
  const ScopeExit restore([&] { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); });
  const WallTime since = end_of_next_attempt();
  thread_ = std::jthread([store, id, since, on_poll = std::move(on_poll)](const std::stop_token& stop) {
    while (sleep_until(Clock::now() + kOutagePollInterval, stop))
      on_poll(find_awaited_source(store, id, since));
  });
}

}  // namespace aenv::vm
