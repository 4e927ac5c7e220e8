#include "vm/ops/recipe_run.h"

#include <algorithm>
#include <thread>

#include "base/text.h"
#include "base/units.h"
#include "vm/ops/guest_call.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/network_control.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kAgentAnswerTimeout{60};
constexpr std::chrono::seconds kWarmUpTimeout{10};
constexpr std::chrono::minutes kDefaultRecipeTimeout{2};
// A pulled recipe may give any number as a timeout.
constexpr std::chrono::hours kMaxRecipeTimeout{24};
constexpr Milliseconds kFirstCheckPause{50};
constexpr Milliseconds kMaxCheckPause{1000};
// Without a ready check, we wait this long to see whether the start command fails.
constexpr Milliseconds kUncheckedWait{1000};
// After one of several ports has opened, we wait this long for the next.
constexpr std::chrono::seconds kPortSettlingTime{5};
constexpr size_t kMaxKeptOutputBytes = 4096;
constexpr size_t kMaxNamedDenials = 5;
constexpr size_t kMaxQuotedBytes = 300;

Milliseconds bounded(Milliseconds timeout) {
  return std::clamp<Milliseconds>(timeout, Milliseconds(0), kMaxRecipeTimeout);
}

void keep_end(std::string& kept, std::string_view bytes, size_t max_bytes) {
  kept += bytes;
  kept.erase(0, kept.size() - std::min(kept.size(), max_bytes));
}

// The end of a guest's output, for an error's message.
std::string quote_end(std::string_view output) {
  std::string end;
  keep_end(end, last_lines(output, 2), kMaxQuotedBytes);
  return printable(end);
}

// A command as its user wrote it, without the shell that runs it.
std::string quote_command(const std::vector<std::string>& argv) {
  const bool is_script = argv.size() > 2 && argv[1] == "-c";
  const std::string text = is_script ? argv.back() : join(argv, " ");
  constexpr size_t kMaxCommandBytes = 80;
  return printable(text.substr(0, kMaxCommandBytes)) + (text.size() > kMaxCommandBytes ? "..." : "");
}

}  // namespace

RecipeTimeout RecipeTimeout::for_start(const store::Settings& settings, const store::Recipe& recipe) {
  std::optional<Milliseconds> timeout = recipe.timeout;
  if (const auto setting = settings.find("boot-timeout"))
    timeout = std::max(timeout, std::optional<Milliseconds>(setting->as(parse_duration)));
  return {timeout.value_or(kDefaultRecipeTimeout), "the setting boot-timeout"};
}

RecipeRun::RecipeRun(store::Store store, VmId vm, store::Recipe recipe, RecipeTimeout timeout,
                     Deadline deadline)
    : store_(std::move(store)),
      vm_(std::move(vm)),
      recipe_(std::move(recipe)),
      timeout_{bounded(timeout.each), timeout.knob},
      deadline_(deadline) {}

void RecipeRun::run(Progress& progress) {
  if (!recipe_.init.empty()) {
    progress.begin("starting the init", 0, Progress::Unit::kItems);
    start_init();
  }
  if (!recipe_.start.empty()) start_service();
  if (recipe_.has_ready_check()) {
    progress.begin("waiting until ready", 0, Progress::Unit::kItems);
    wait_until_ready();
  } else if (started_) {
    const Deadline deadline = Deadline::after(kUncheckedWait);
    while (!deadline.passed() && is_start_running()) std::this_thread::sleep_for(kFirstCheckPause);
  } else {
    warm_up(store_, vm_);
  }
  is_start_running();
}

void RecipeRun::run_or_explain(Progress& progress) try { run(progress); } catch (Error& error) {
  std::string output;
  try {
    read_start_output([&](std::string_view bytes) { keep_end(output, bytes, kMaxKeptOutputBytes); });
  } catch (const Error&) {
    // The guest itself may have failed. The first error says more than this one.
  }
  if (!trim(output).empty()) error = error.with_remedy("its last output: " + quote_end(output));
  if (!trim(check_output_).empty()) error = error.with_remedy("the check said: " + quote_end(check_output_));
  if (reached_start_) error.add_context("starting `" + quote_command(recipe_.start) + "`");
  throw;
}

void RecipeRun::read_start_output(const std::function<void(std::string_view)>& on_output) const {
  if (!started_) return;
  call_guest(store_, vm_, agent::Attach{*started_, agent::AttachMode::kLog},
             Deadline::after(kAgentAnswerTimeout), -1, on_output);
}

bool RecipeRun::has_used_network() {
  const agent::Run run{.argv = {"build", "used-network"}, .builtin = true};
  return attempt(run, Deadline::after(kAgentAnswerTimeout)).status == 0;
}

agent::Run RecipeRun::command(const std::vector<std::string>& argv) const {
  agent::Run run{.argv = argv};
  apply_defaults(run, {.env = recipe_.env, .user = recipe_.user, .working_dir = recipe_.working_dir});
  return run;
}

Deadline RecipeRun::next_deadline() const { return std::min(Deadline::after(timeout_.each), deadline_); }

void RecipeRun::time_out(std::string_view what, std::string_view reason) const {
  if (deadline_.passed()) fail(ErrorCode::kFailed, "the build ran out of time: {}", reason);
  fail(ErrorCode::kFailed, "{} after {:g} s: {}; if it needs longer, raise {}", what,
       static_cast<double>(timeout_.each.count()) / 1000, reason, timeout_.knob);
}

void RecipeRun::start_init() {
  const agent::Run run{.argv = {"start-init", recipe_.init}, .env = recipe_.env, .builtin = true};
  const agent::Exit exit = attempt(run, next_deadline());
  // The agent's one line has the init's last output.
  const std::string said = last_lines(std::exchange(check_output_, {}), 1).substr(0, 2 * kMaxQuotedBytes);
  const std::string init = fmt::format("the init '{}'", quote_command({recipe_.init}));
  const std::string reason = said.empty() ? "it is not up" : printable(said);
  if (exit.timed_out) time_out(init + " timed out", reason);
  if (exit.status != 0) fail(ErrorCode::kFailed, "{} failed: {}", init, reason);
}

void RecipeRun::start_service() {
  reached_start_ = true;
  agent::Run run = command(recipe_.start);
  run.detached = true;
  try {
    started_ = agent::Session(connector_for(store_, vm_), run, {})
                   .finish(Deadline::after(kAgentAnswerTimeout))
                   .command;
  } catch (const Error& error) {
    // The statuses 126 and 127 would be taken for those of the user's own command.
    throw agent::is_bad_program(error) ? error.with_code(ErrorCode::kFailed) : error;
  }
}

// Throws if the start command has failed. Exiting with status 0 is not a failure, since the command may have
// left a daemon running.
bool RecipeRun::is_start_running() {
  if (!started_) return false;
  const auto commands =
      agent::list_commands(connect_to_agent(store_, vm_), Deadline::after(kAgentAnswerTimeout));
  const auto ours = std::ranges::find(commands, *started_, &agent::Listed::command);
  if (ours == commands.end()) return false;
  if (ours->exit.status != 0)
    fail(ErrorCode::kFailed, "the start command ended with exit status {}", ours->exit.status);
  return !ours->exited;
}

agent::Exit RecipeRun::attempt(const agent::Run& run, Deadline deadline) {
  check_output_.clear();
  const auto keep = [&](std::string_view bytes) { keep_end(check_output_, bytes, kMaxKeptOutputBytes); };
  return call_guest(store_, vm_, run, deadline, -1, keep).value();
}

std::optional<std::string> RecipeRun::why_ports_not_ready(Deadline deadline) {
  std::vector<std::string> closed;
  for (const uint16_t port : recipe_.ready_ports) {
    if (open_ports_.contains(port)) continue;
    const agent::Exit exit =
        attempt({.argv = {"build", "listening", std::to_string(port)}, .builtin = true}, deadline);
    if (exit.status == 0 && !exit.timed_out) {
      open_ports_.insert(port);
      ports_settled_ = Deadline::after(kPortSettlingTime);
    } else {
      closed.push_back(std::to_string(port));
    }
    if (exit.timed_out) break;
  }
  if (closed.empty() || ports_settled_.passed()) return std::nullopt;
  return fmt::format("nothing listens on port {:.80}", join(closed, " or "));
}

std::optional<std::string> RecipeRun::why_not_ready(Deadline deadline) {
  // Give even the last attempt enough time to finish, so that the error reports its result rather than a
  // timeout.
  deadline = std::max(deadline, Deadline::after(kMaxCheckPause));
  if (auto reason = why_ports_not_ready(deadline)) return reason;
  if (recipe_.ready.empty()) return std::nullopt;
  if (recipe_.attempt_timeout)
    deadline = std::min(deadline, Deadline::after(bounded(*recipe_.attempt_timeout)));
  const agent::Exit exit = attempt(command(recipe_.ready), deadline);
  if (exit.timed_out) return "the ready check did not end";
  if (exit.status != 0) return fmt::format("the ready check ended with exit status {}", exit.status);
  return std::nullopt;
}

void RecipeRun::wait_until_ready() {
  const Deadline deadline = next_deadline();
  for (Milliseconds pause = kFirstCheckPause;; pause = std::min(pause * 3 / 2, kMaxCheckPause)) {
    const auto reason = why_not_ready(deadline);
    if (!reason) return check_output_.clear();
    is_start_running();
    if (deadline.passed()) time_out("not ready", *reason);
    std::this_thread::sleep_for(pause);
  }
}

std::string describe_denials(const store::Store& store, const VmId& id) {
  std::vector<std::string> denials = take_denials(store, id);
  if (denials.size() > kMaxNamedDenials) {
    const size_t others = denials.size() - kMaxNamedDenials;
    denials.resize(kMaxNamedDenials);
    denials.push_back(fmt::format("and {} more", others));
  }
  return denials.empty() ? "" : "the network policy denied " + join(denials, ", ");
}

void warm_up(const store::Store& store, const VmId& id) {
  try {
    agent::run_quietly(connector_for(store, id), {.argv = {"/bin/sh", "-c", "env true"}},
                       Deadline::after(kWarmUpTimeout));
  } catch (const Error&) {
    // An image need not have a shell.
  }
}

}  // namespace aenv::vm
