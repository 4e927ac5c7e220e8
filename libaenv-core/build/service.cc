#include "build/service.h"

#include <algorithm>
#include <thread>

#include "base/text.h"
#include "base/version.h"
#include "build/key.h"
#include "build/network.h"
#include "image/kernel/kernel.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/snapshot.h"
#include "vmm/host/host.h"

namespace aenv::build {
namespace {

using CommandWords = std::vector<std::string>;

constexpr std::chrono::seconds kAnswerTimeout{60};
constexpr std::chrono::seconds kDefaultHealthTimeout{30};
constexpr Milliseconds kFirstPause{50};
constexpr Milliseconds kMaxPause{1000};
// Without a ready check, the build waits this long to see whether the start command fails.
constexpr Milliseconds kUncheckedWait{1000};
constexpr size_t kMaxCheckOutputBytes = 4096;

// Adds to the key the kernel, agent, VMM and accelerator that a boot would use today, and the size and drives
// that the build asks for.
void add_machine(Key& key, const BuildState& state) {
  const vm::VmSpec& machine = state.spec.machine;
  const vm::Shape& shape = machine.shape;
  const auto setting = [&](std::string_view name) {
    return state.settings.find(name).value_or(store::Setting()).value;
  };
  const vmm::Preference usual = vmm::Preference::from(state.settings);
  const vmm::Preference preference{shape.vmm.value_or(usual.vmm), shape.accel.value_or(usual.accel),
                                   vm::why_disk_files_unavailable()};
  const vmm::Platform platform = vmm::Host(state.store, state.settings).choose(preference, 1, kGiB);
  const std::string kernel_name =
      shape.kernel.value_or(platform.kernel.empty() ? setting("kernel") : platform.kernel);
  const kernel::Kernel kernel =
      kernel_name.empty() ? kernel::find(state.store) : kernel::find(state.store, kernel_name);
  key.add(kVersion, sha256_file(companion("aenv-guest")), kernel.id, platform.machine.vmm,
          platform.machine.vmm_version, platform.machine.accel, platform.machine.type,
          platform.machine.devices);
  key.add(shape.cpus.value_or(0), shape.cpus ? "" : setting("cpus"), shape.memory_bytes.value_or(0),
          shape.memory_bytes ? "" : setting("memory"), machine.disk_size_bytes.value_or(0));
  for (const vm::DriveRequest& drive : machine.drives)
    key.add(drive.source.id, drive.mount_path, drive.read_only);
}

Digest key_of(const BuildState& state, const store::Entry& image, const ServicePlan& service,
              const Network& network, bool online) {
  Key key;
  key.add("snapshot", image.id, service.start, service.ready, state.spec.service.ready_port.value_or(0));
  add_machine(key, state);
  // A service that started without a network may lack what it would have downloaded, so the key includes the
  // network.
  key.add(network.digest(), online && !(service.start.empty() && service.ready.empty()));
  return key.finish();
}

// Whether this host can restore the snapshot. A CI cache may have brought it from a host with a different
// processor.
bool can_restore(const BuildState& state, const store::Entry& snapshot) try {
  std::ignore = vmm::Host(state.store, state.settings).match(snapshot.record.guest.value().machine);
  return true;
} catch (const Error&) {
  return false;
}

class ServiceStarter {
 public:
  ServiceStarter(BuildState& state, const store::Entry& image, const ServicePlan& service, vm::VmId vm)
      : state_(state), defaults_(image.record.defaults), service_(service), vm_(std::move(vm)) {}

  void run() {
    if (!service_.start.empty()) start();
    if (!service_.ready.empty() || state_.spec.service.ready_port) {
      wait_until_ready();
    } else if (started_) {
      const Deadline deadline = Deadline::after(kUncheckedWait);
      while (!deadline.passed() && start_is_running()) std::this_thread::sleep_for(kFirstPause);
    } else {
      warm_up();
    }
    start_is_running();
  }

  // Shows what the start command has printed so far, and then the output of the last failed check.
  void show_output() {
    const auto show = [&](std::string_view bytes) { state_.output.add(bytes); };
    if (started_) {
      call_guest(state_.store, vm_, agent::Attach{*started_, agent::AttachMode::kLog},
                 Deadline::after(kAnswerTimeout), -1, show);
    }
    state_.output.flush();
    show(check_output_);
    state_.output.flush();
  }

 private:
  [[nodiscard]] agent::Run command(const CommandWords& argv) const {
    agent::Run run{.argv = argv};
    vm::apply_defaults(run, defaults_);
    return run;
  }

  void start() {
    agent::Run run = command(service_.start);
    run.detached = true;
    started_ = agent::Session(vm::connector_for(state_.store, vm_), run, {})
                   .finish(Deadline::after(kAnswerTimeout))
                   .command;
  }

  // Returns whether the start command is still running, and throws if it has failed. Exiting with status 0 is
  // not a failure, since the command may have left a daemon running.
  bool start_is_running() {
    if (!started_) return false;
    const auto commands =
        agent::list_commands(vm::connect_to_agent(state_.store, vm_), Deadline::after(kAnswerTimeout));
    const auto ours = std::ranges::find(commands, *started_, &agent::Listed::command);
    if (ours == commands.end()) return false;
    if (ours->exit.status != 0)
      fail(ErrorCode::kFailed, "the start command ended with exit status {}", ours->exit.status);
    return !ours->exited;
  }

  agent::Exit attempt(const agent::Run& run, Deadline deadline) {
    check_output_.clear();
    const auto keep_end = [&](std::string_view bytes) {
      check_output_ += bytes;
      check_output_.erase(0, check_output_.size() - std::min(check_output_.size(), kMaxCheckOutputBytes));
    };
    return call_guest(state_.store, vm_, run, deadline, -1, keep_end).value();
  }

  // Returns the reason why the service is not ready, or nullopt if it is ready.
  std::optional<std::string> check(Deadline deadline) {
    // Give even the last attempt enough time to finish, so that the error reports its result rather than a
    // timeout.
    deadline = std::max(deadline, Deadline::after(kMaxPause));
    if (const auto port = state_.spec.service.ready_port) {
      const agent::Exit exit =
          attempt({.argv = {"build", "listening", std::to_string(*port)}, .builtin = true}, deadline);
      if (exit.status != 0 || exit.timed_out) return fmt::format("nothing listens on port {}", *port);
    }
    if (service_.ready.empty()) return std::nullopt;
    if (service_.attempt_timeout) deadline = std::min(deadline, Deadline::after(*service_.attempt_timeout));
    const agent::Exit exit = attempt(command(service_.ready), deadline);
    if (exit.timed_out) return "the ready check did not end";
    if (exit.status != 0) return fmt::format("the ready check ended with exit status {}", exit.status);
    return std::nullopt;
  }

  void wait_until_ready() {
    state_.progress.begin("waiting until ready", 0, Progress::Unit::kItems);
    const Milliseconds timeout = state_.spec.service.ready_timeout;
    const Deadline deadline = std::min(Deadline::after(timeout), state_.options.deadline);
    for (Milliseconds pause = kFirstPause;; pause = std::min(pause * 3 / 2, kMaxPause)) {
      const auto reason = check(deadline);
      if (!reason) return check_output_.clear();
      start_is_running();
      if (state_.options.deadline.passed())
        fail(ErrorCode::kFailed, "the build ran out of time: {}", *reason);
      if (deadline.passed()) {
        fail(ErrorCode::kFailed, "not ready after {:g} s: {}; if it needs longer, raise --ready-timeout",
             static_cast<double>(timeout.count()) / 1000, *reason);
      }
      std::this_thread::sleep_for(pause);
    }
  }

  // Brings the shell and the C library into the guest's cache, where every clone will share them.
  void warm_up() {
    try {
      attempt({.argv = {"/bin/sh", "-c", "env true"}}, Deadline::after(kAnswerTimeout));
    } catch (const Error& error) {
      // An image need not have a shell.
      if (!error.is_from_guest()) throw;
    }
    check_output_.clear();
  }

  BuildState& state_;
  const store::CommandDefaults& defaults_;
  const ServicePlan& service_;
  const vm::VmId vm_;
  std::optional<agent::CommandId> started_;
  std::string check_output_;
};

std::string title_of(const StartCommand& service, const ServicePlan& plan) {
  if (plan.start.empty()) return "SNAPSHOT";
  return to_title("START " + (service.start_entrypoint ? join(plan.start, " ") : service.start));
}

}  // namespace

ServicePlan plan_service(const StartCommand& service, const ImageSettings& settings) {
  ServicePlan plan;
  if (service.start_entrypoint) {
    plan.start = settings.defaults.entrypoint;
    plan.start.insert(plan.start.end(), settings.defaults.cmd.begin(), settings.defaults.cmd.end());
    if (plan.start.empty()) fail(ErrorCode::kUsage, "there is no ENTRYPOINT or CMD to start");
  } else if (!service.start.empty()) {
    plan.start = settings.command_for(service.start);
  }
  const CommandWords& test = settings.healthcheck ? settings.healthcheck->test : CommandWords();
  if (!service.ready.empty()) {
    plan.ready = settings.command_for(service.ready);
  } else if (!service.ready_port && !plan.start.empty() && test.size() > 1) {
    plan.ready =
        test[0] == "CMD-SHELL" ? settings.shell_command(test[1]) : CommandWords(test.begin() + 1, test.end());
    const Milliseconds timeout = settings.healthcheck->timeout;
    plan.attempt_timeout = timeout.count() > 0 ? timeout : kDefaultHealthTimeout;
  }
  return plan;
}

store::RecordId make_snapshot(BuildState& state, const store::Entry& image, const ServicePlan& service) {
  const std::string title = title_of(state.spec.service, service);
  const Network network(state, state.spec.machine.network, image.record);
  const auto cached = state.cache.find_snapshot(
      key_of(state, image, service, network, network.is_expected() && !state.network_failed));
  const bool usable = cached && can_restore(state, *cached);
  state.announce(title, usable);
  if (usable) return cached->id;

  vm::VmSpec options = state.boot_options(image);
  options.drives = state.spec.machine.drives;
  vm::NewVms vms = vm::start_vms(state.store, state.settings, image, options, {}, state.progress);
  state.observer.vm_started(vms.ids().front());
  const vm::VmId vm = vms.ids().front();
  ServiceStarter starter(state, image, service, vm);
  state.output.clear();
  try {
    starter.run();
  } catch (Error& error) {
    try {
      starter.show_output();
      error = with_denials(error, describe_denials(state, vm));
    } catch (const Error&) {
      // The guest itself may have failed, so its output is unavailable. The original error is reported.
    }
    if (state.options.keep_failed) vms.keep();
    if (!service.start.empty()) error.add_context(title);
    state.observer.failed(
        {state.output.last_lines(), state.options.keep_failed ? std::optional(vm) : std::nullopt});
    throw;
  }
  starter.show_output();
  const std::string denials = describe_denials(state, vm);
  if (!denials.empty()) state.progress.warn(fmt::format("{}: it passed, but {}", title, denials));
  const store::RecordId id = vm::create_snapshot(state.workspace, vm, {}, state.progress).id;
  // So far only the VM's record has protected the snapshot from garbage collection, and the VM is about to be
  // removed.
  state.workspace.lease({&id, 1});
  // Compute the key again, since the boot may have shown that this host needs a fallback, such as no network.
  state.cache.save(key_of(state, image, service, network, vm::load_vm(state.store, vm).online), id);
  return id;
}

}  // namespace aenv::build
