#include "matrix/clone.h"

#include <atomic>
#include <future>

namespace aenv::matrix {
namespace {

constexpr Milliseconds kCheckInterval{50};
// The guest enforces a command's timeout. The host gives up this much later, in case the guest has hung.
constexpr std::chrono::seconds kTimeoutGrace{5};
constexpr std::chrono::seconds kMaxStall{30};
// A VM's time to live runs out by the wall clock of its own host, which may be a server.
constexpr std::chrono::seconds kExpiryTolerance{2};

class StallWatch final : public Progress {
 public:
  void advance(uint64_t /*amount*/) override { last_ = Clock::now(); }
  [[nodiscard]] bool stalled() const { return Clock::now() - last_.load() > kMaxStall; }

 private:
  std::atomic<Clock::time_point> last_ = Clock::now();
};

double in_seconds(Milliseconds duration) { return static_cast<double>(duration.count()) / 1000; }

}  // namespace

Clone::Clone(service::VmService& service, std::unique_ptr<service::NewVms> vm)
    : service_(service),
      vm_(std::move(vm)),
      guest_(service_.reach(vm_->ids().front())),
      lifetime_(service_.describe_vm(id()).lifetime) {
  if (const auto left = lifetime_.time_left()) expiry_ = Deadline::after(*left - kExpiryTolerance);
}

void Clone::await(const std::function<void()>& work, const std::function<bool()>& should_end) {
  auto done = std::async(std::launch::async, work);
  while (done.wait_for(kCheckInterval) != std::future_status::ready) {
    if (should_end()) vm_.reset();
  }
  done.get();
}

std::optional<service::VmInfo> Clone::describe() const try {
  return vm_ ? std::optional(service_.describe_vm(id())) : std::nullopt;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotFound) throw;
  return std::nullopt;
}

std::optional<CommandFailure> Clone::why_ended() const {
  if (!vm_) return std::nullopt;
  const std::optional<service::VmInfo> info = describe();
  const bool is_paused_at_deadline =
      info && info->state == vm::VmState::kPaused && info->lifetime.paused_by == vm::PauseCause::kDeadline;
  if (is_paused_at_deadline || (expiry_.passed() && (!info || info->state == vm::VmState::kLost))) {
    return CommandFailure{
        fmt::format("the VM's --ttl of {:g} s ran out", in_seconds((info ? info->lifetime : lifetime_).ttl)),
        Cause::Kind::kDeadline};
  }
  if (!info || info->state != vm::VmState::kFailed) return std::nullopt;
  return CommandFailure{"the VM died: " + info->failure, Cause::Kind::kVmDied};
}

std::optional<CommandFailure> Clone::run(const agent::Run& command, int log, Progress& progress,
                                         const std::stop_token& stop) {
  const Milliseconds timeout(command.timeout_ms);
  const Deadline deadline =
      command.timeout_ms == 0 ? Deadline::never() : Deadline::after(timeout + kTimeoutGrace);
  agent::Outcome outcome;
  try {
    agent::Session session(guest_.connector, command, {.output = log, .errors = log, .progress = &progress});
    await([&] { outcome = session.finish(deadline); }, [&] { return stop.stop_requested(); });
  } catch (const Error& error) {
    if (agent::is_bad_program(error)) return CommandFailure{error.what()};
    if (auto failure = why_ended()) return failure;
    throw;
  }
  if (!outcome.exit) fail(ErrorCode::kFailed, "the guest did not say how the command ended");
  if (outcome.exit->timed_out)
    return CommandFailure{fmt::format("timed out after {:g} s", in_seconds(timeout)), Cause::Kind::kDeadline};
  if (outcome.exit->status != 0) return CommandFailure{fmt::format("exit status {}", outcome.exit->status)};
  return std::nullopt;
}

std::optional<std::string> Clone::use(const std::function<void(Progress&)>& work,
                                      const std::stop_token& stop) {
  if (!vm_ || why_ended()) return "the VM is gone";
  StallWatch watch;
  try {
    await([&] { work(watch); }, [&] { return stop.stop_requested() || watch.stalled(); });
  } catch (const Error& error) {
    if (watch.stalled() && !vm_) return "the guest does not answer";
    if (stop.stop_requested()) throw;
    if (why_ended()) return "the VM is gone";
    if (error.code() == ErrorCode::kNotFound) return "the guest has no such file";
    if (error.code() == ErrorCode::kDamaged || error.is_from_guest()) return error.what();
    throw;
  }
  return std::nullopt;
}

void Clone::remove(Progress& progress) {
  const ScopeExit forget([&] { vm_.reset(); });
  if (vm_) vm_->remove(progress);
}

}  // namespace aenv::matrix
