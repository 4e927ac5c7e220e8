#include "matrix/clone.h"

#include <atomic>
#include <future>

#include "base/text.h"
#include "vm/ops/copy.h"
#include "vm/ops/lifecycle.h"

namespace aenv::matrix {
namespace {

constexpr Milliseconds kCheckInterval{50};
// The guest enforces a command's timeout. The host gives up this much later, in case the guest has hung.
constexpr std::chrono::seconds kTimeoutGrace{5};
constexpr std::chrono::seconds kMaxStall{30};

class StallWatch final : public Progress {
 public:
  void advance(uint64_t /*amount*/) override { last_ = Clock::now(); }
  [[nodiscard]] bool stalled() const { return Clock::now() - last_.load() > kMaxStall; }

 private:
  std::atomic<Clock::time_point> last_ = Clock::now();
};

}  // namespace

Clone::Clone(service::VmService& service, std::unique_ptr<service::NewVms> vm, std::stop_token stop)
    : service_(service),
      vm_(std::move(vm)),
      guest_(service_.reach(vm_->ids().front())),
      stop_(std::move(stop)) {}

void Clone::await(const std::function<void()>& work, const std::function<bool()>& stalled) {
  auto done = std::async(std::launch::async, work);
  while (done.wait_for(kCheckInterval) != std::future_status::ready) {
    if (stop_.stop_requested() || stalled()) vm_.reset();
  }
  done.get();
}

std::optional<std::string> Clone::cause_of_death() const try {
  const service::VmInfo record = service_.describe_vm(id());
  return record.state == vm::VmState::kFailed ? std::optional(record.failure) : std::nullopt;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotFound) throw;
  return std::nullopt;
}

std::optional<std::string> Clone::run(agent::Run command, int log) {
  vm::apply_defaults(command, guest_.defaults);
  const Milliseconds timeout(command.timeout_ms);
  const Deadline deadline =
      command.timeout_ms == 0 ? Deadline::never() : Deadline::after(timeout + kTimeoutGrace);
  agent::Outcome outcome;
  try {
    agent::Session session(guest_.connector, command, {.output = log, .errors = log});
    await([&] { outcome = session.finish(deadline); }, [] { return false; });
  } catch (const Error& error) {
    if (agent::is_bad_program(error)) return error.what();
    if (const auto cause = cause_of_death()) return "the VM died: " + *cause;
    throw;
  }
  if (!outcome.exit) fail(ErrorCode::kFailed, "the guest did not say how the command ended");
  if (outcome.exit->timed_out) {
    return fmt::format("timed out after {:g} s", static_cast<double>(timeout.count()) / 1000);
  }
  if (outcome.exit->status != 0) return fmt::format("exit status {}", outcome.exit->status);
  return std::nullopt;
}

std::optional<std::string> Clone::collect(const agent::Run& command, const Path& path, const Path& folder,
                                          const DiskReserve& reserve) {
  if (!exists() || cause_of_death()) return "the VM is gone";
  make_directories(folder);
  const vm::Place source{guest_, Path(command.working_dir) / path};
  const vm::Place destination{.path = folder, .name_in_folder = collected_name(path)};
  StallWatch watch;
  try {
    await([&] { vm::copy_tree(source, destination, {}, watch, reserve); }, [&] { return watch.stalled(); });
  } catch (const Error& error) {
    if (watch.stalled() && !exists()) return "the guest does not answer";
    if (stop_.stop_requested()) throw;
    if (error.code() == ErrorCode::kNotFound) return "the guest has no such file";
    if (cause_of_death()) return "the VM is gone";
    throw;
  }
  return std::nullopt;
}

void Clone::remove(Progress& progress) {
  const ScopeExit forget([&] { vm_.reset(); });
  if (vm_) vm_->remove(progress);
}

std::string collected_name(const Path& path) {
  const Path normal = path.lexically_normal();
  const std::string name = (normal.has_filename() ? normal : normal.parent_path()).filename();
  if (normal == "/" || name == ".." || path.empty()) {
    fail(ErrorCode::kUsage, "'{}' does not end in the name of a file or folder", path.native());
  }
  return name == "." ? "workdir" : name;
}

}  // namespace aenv::matrix
