#include "matrix/runner.h"

#include <atomic>
#include <mutex>

#include "base/json.h"
#include "base/parallel.h"
#include "matrix/diagnosis.h"
#include "matrix/harvest.h"
#include "matrix/log_text.h"
#include "service/backpressure.h"
#include "service/give_secrets.h"
#include "vm/ops/lifecycle.h"

namespace aenv::matrix {
namespace {

// A reason for cancelling cells or not starting them, and the verdict that those cells get.
struct Cancellation {
  Verdict verdict;
  const char* reason;
};
constexpr Cancellation kInterrupted{Verdict::kUnfinished, "interrupted"};
constexpr Cancellation kAfterError{Verdict::kUnfinished, "another cell could not be run"};
constexpr Cancellation kFailFast{Verdict::kSkipped, "another cell failed"};

// Passes each line that is written to a log on to the observer.
class LogFollower final : public Progress {
 public:
  LogFollower(int log, const SecretMask& mask, Observer& observer, size_t position)
      : log_(log), mask_(mask), observer_(observer), position_(position) {}

  void advance(uint64_t amount) override {
    std::string bytes(amount, '\0');
    pread_exact(log_, std::as_writable_bytes(std::span(bytes)), offset_bytes_, "the log");
    offset_bytes_ += amount;
    pass_on(splitter_.add(bytes));
  }

  void finish() { pass_on(splitter_.finish()); }

 private:
  void pass_on(std::vector<std::string> lines) {
    // The guest has masked the output, but dropping its colours may have joined the parts of a secret.
    for (std::string& line : lines) line = mask_.hide(line);
    if (!lines.empty()) observer_.on_output(position_, lines);
  }

  const int log_;
  const SecretMask& mask_;
  Observer& observer_;
  const size_t position_;
  uint64_t offset_bytes_ = 0;
  LineSplitter splitter_;
};

std::string id_of_source(const service::Source& source) {
  const auto* entry = std::get_if<store::Entry>(&source);
  return entry != nullptr ? entry->id.hex() : std::get<vm::VmId>(source).text();
}

// The state of one call of run_cells, which the threads of all cells share.
class Runner final : Progress {
 public:
  Runner(service::VmService& service, const Job& job, const OutputFolder& output, Observer& observer);

  void run_cell(size_t position);
  void interrupt();
  Kept take_kept() { return std::move(kept_); }

 private:
  void warn(std::string_view message) override { observer_.on_warning(job_.mask.hide(message)); }
  // Cancels the commands that are running. If it is called again, the first reason is kept.
  void cancel(const Cancellation& why);
  // Makes one attempt at a cell, and returns whether to try again.
  bool attempt(size_t position, CellResult& result);
  Clone start_clone(size_t position);
  [[nodiscard]] std::vector<std::string> variables_for(size_t position, uint32_t attempt) const;
  void run_command(size_t position, Clone& clone, const agent::Run& command, CellResult& result);
  // The next three are called after a cell's last attempt.
  void harvest(Clone& clone, const agent::Run& command, CellResult& result);
  void keep_or_remove(size_t position, Clone& clone, const agent::Run& command, CellResult& result);
  void save(const service::VmInfo& vm, CellResult& result);

  service::VmService& service_;
  const Job& job_;
  const OutputFolder& output_;
  Observer& observer_;
  std::map<std::string, std::unique_ptr<service::PinnedSource>> pinned_;  // by the ID of the source

  service::Backpressure backpressure_;
  std::stop_source cancelled_;
  // Only this ends the work on a cell whose command has ended, so that --fail-fast loses no evidence.
  std::stop_source interrupted_;
  std::atomic<const Cancellation*> why_cancelled_ = nullptr;
  std::atomic<bool> had_error_ = false;
  // Guards kept_, to which the cells' threads add at the same time.
  std::mutex kept_mutex_;
  Kept kept_;
};

Runner::Runner(service::VmService& service, const Job& job, const OutputFolder& output, Observer& observer)
    : service_(service), job_(job), output_(output), observer_(observer) {
  const auto pin = [&](const service::Source& source, bool for_cold_boot) {
    auto& pinned = pinned_[id_of_source(source)];
    if (!pinned) pinned = service.pin(source, for_cold_boot);
  };
  for (const Launch& launch : job.launches) {
    pin(launch.source, launch.spec.cold);
    for (const vm::ServiceRequest& request : launch.spec.services) pin(request.source, false);
  }
}

void Runner::cancel(const Cancellation& why) {
  const Cancellation* none = nullptr;
  why_cancelled_.compare_exchange_strong(none, &why);
  cancelled_.request_stop();
}

void Runner::interrupt() {
  cancel(kInterrupted);
  interrupted_.request_stop();
}

void Runner::run_cell(size_t position) {
  CellResult result{.cell = job_.shown(job_.cells[position])};
  if (cancelled_.stop_requested() || had_error_) {
    const Cancellation& why = cancelled_.stop_requested() ? *why_cancelled_ : kAfterError;
    result.verdict = why.verdict;
    result.reason = why.reason;
    return observer_.on_finished(position, std::move(result));
  }
  const Clock::time_point began = Clock::now();
  while (attempt(position, result)) {
    result.notes.push_back(fmt::format("attempt {} failed: {}", result.attempts, result.explanation()));
    result.causes.clear();
    for (const SavedLog& log : std::exchange(result.other_logs, {})) remove_tree(log.path);
  }
  result.seconds = milliseconds_since(began) / 1000;
  if (result.verdict == Verdict::kError) had_error_ = true;
  result.reason = job_.mask.hide(result.reason);
  for (std::string& note : result.notes) note = job_.mask.hide(note);
  for (Cause& cause : result.causes) cause.text = job_.mask.hide(cause.text);
  observer_.on_finished(position, std::move(result));
}

bool Runner::attempt(size_t position, CellResult& result) {
  const bool is_last = result.attempts++ == job_.retries;
  const auto note_error = [&](const Error& error) {
    const bool cancelled = cancelled_.stop_requested();
    result.verdict = cancelled ? why_cancelled_.load()->verdict : Verdict::kError;
    result.reason = cancelled ? why_cancelled_.load()->reason : error.what();
    return !cancelled && !is_last && error.code() != ErrorCode::kUsage;
  };
  service::Backpressure::Slot slot;
  std::optional<Clone> clone;
  try {
    slot = backpressure_.enter([&] { clone.emplace(start_clone(position)); });
  } catch (const Error& error) {
    return note_error(error);
  }
  // This is outside the try blocks: an observer's failure ends the whole run, and is not this cell's error.
  observer_.on_clone_started(position);
  try {
    agent::Run command = job_.command;
    command.env = variables_for(position, result.attempts);
    service::give_secrets(service_, clone->id(), command, job_.secrets);
    vm::apply_defaults(command, clone->guest().defaults);
    run_command(position, *clone, command, result);
    if (result.verdict == Verdict::kFailed) {
      const bool will_retry = !is_last && !cancelled_.stop_requested();
      if (job_.fail_fast && !will_retry) cancel(kFailFast);
      if (const auto vm = clone->describe(); vm && !interrupted_.stop_requested())
        diagnose(service_, *vm, output_.folder_of(result.cell), job_.mask, interrupted_.get_token(), result);
      if (will_retry) return true;
    }
    harvest(*clone, command, result);
    keep_or_remove(position, *clone, command, result);
    return false;
  } catch (const Error& error) {
    return note_error(error);
  }
}

Clone Runner::start_clone(size_t position) {
  if (cancelled_.stop_requested()) fail(ErrorCode::kFailed, "cancelled while it waited for room");
  const Cell& cell = job_.cells[position];
  const Launch& launch = job_.launches[job_.launch_of_cell[position]];
  service::StartRequest request{.spec = launch.spec, .copies = job_.copies};
  request.spec.name = vm::numbered_name(launch.spec.name, cell.number);
  if (cell.run != 0) request.spec.name = vm::numbered_name(request.spec.name, cell.run);
  return {service_, pinned_.at(id_of_source(launch.source))->start(request, *this)};
}

std::vector<std::string> Runner::variables_for(size_t position, uint32_t attempt) const {
  const Cell& cell = job_.cells[position];
  std::vector<std::string> entries = job_.command.env;
  entries.push_back(fmt::format("AENV_CELL={}", cell.number));
  entries.push_back(fmt::format("AENV_ATTEMPT={}", attempt));
  if (cell.run != 0) entries.push_back(fmt::format("AENV_RUN={}", cell.run));
  std::ranges::move(cell.environment(), std::back_inserter(entries));
  return entries;
}

void Runner::run_command(size_t position, Clone& clone, const agent::Run& command, CellResult& result) {
  result.log = output_.new_log(result.cell, result.attempts);
  const UniqueFd log = open_file(result.log, O_RDWR | O_CREAT | O_TRUNC);
  const ScopeExit mask_again([&] {
    ScopeExit remove([&] { remove_tree(result.log); });
    mask_log(result.log, job_.mask);
    remove.dismiss();
  });
  LogFollower follower(log.get(), job_.mask, observer_, position);
  const ScopeExit last_line([&] { follower.finish(); });
  const auto failure =
      clone.run(command, log.get(), job_.streams_output ? follower : no_progress(), cancelled_.get_token());
  result.verdict = failure ? Verdict::kFailed : Verdict::kPassed;
  result.reason = failure ? failure->reason : "";
  if (failure && failure->kind) result.causes.push_back({*failure->kind, failure->reason});
}

void Runner::harvest(Clone& clone, const agent::Run& command, CellResult& result) try {
  const std::stop_token stop = interrupted_.get_token();
  import_test_cases(clone, job_, command.working_dir, stop, result);
  collect_files(clone, job_, command.working_dir, output_.files_of(result.cell), stop, result);
} catch (const Error& error) {
  const bool interrupted = interrupted_.stop_requested();
  const std::string text = fmt::format("collecting {}", interrupted ? "was interrupted" : error.what());
  if (interrupted || result.verdict != Verdict::kPassed) return result.notes.push_back(text);
  result.verdict = Verdict::kError;
  result.reason = text;
}

void Runner::save(const service::VmInfo& vm, CellResult& result) try {
  // The name is new each time, so that the command in an older report never opens another failure.
  const std::string name = "failed-" + vm.id.text();
  const Json facts = service_.inspect_vm(vm.id).json();
  const Json::json_pointer network("/runtime/network");
  const bool had_network = facts.contains(network) && facts[network] == "nat";
  service_.snapshot(vm.id, name, {.secret_values = values_to_blank(job_.secrets)}, *this);
  note_snapshot(result.remains, name, vm, had_network, job_.repeated_options);
} catch (const Error& error) {
  result.notes.push_back(fmt::format("it was not saved: {}", error.what()));
}

void Runner::keep_or_remove(size_t position, Clone& clone, const agent::Run& command,
                            CellResult& result) try {
  const bool is_wanted = result.verdict == Verdict::kFailed && (job_.keep_failed || job_.save_failed);
  const auto vm = is_wanted && !interrupted_.stop_requested() ? clone.describe() : std::nullopt;
  const bool is_alive = vm && (vm->state == vm::VmState::kRunning || vm->state == vm::VmState::kPaused);
  if (is_alive) {
    vm::Amendment amendment{.variables = variables_for(position, result.attempts),
                            .working_dir = command.working_dir,
                            .user = command.user};
    // Anyone who can inspect the VM or its snapshot can read these variables.
    std::erase_if(amendment.variables,
                  [&](const std::string& entry) { return job_.mask.hide(entry) != entry; });
    service_.amend(clone.id(), amendment);
    if (job_.save_failed) save(*vm, result);
  } else if (is_wanted && job_.save_failed) {
    result.notes.push_back(fmt::format("it was not saved: {}",
                                       interrupted_.stop_requested() ? "interrupted" : "the VM is gone"));
  }
  if (!vm || !job_.keep_failed) return clone.remove(*this);
  note_kept_vm(result.remains, *vm, job_.repeated_options);
  const std::lock_guard lock(kept_mutex_);
  kept_.push_back(clone.release());
} catch (const Error& error) {
  // The error is recorded and not thrown, because a retry would repeat the command's changes to its volumes.
  if (result.verdict != Verdict::kPassed) result.notes.push_back(result.reason);
  result.verdict = Verdict::kError;
  result.reason = error.what();
}

}  // namespace

Kept run_cells(service::VmService& service, const Job& job, const OutputFolder& output, Observer& observer,
               const std::stop_token& stop) {
  Runner runner(service, job, output, observer);
  for (const Cell& cell : job.cells) {
    if (cell.run <= 1) output.clear(job.shown(cell));
  }
  const std::stop_callback on_stop(stop, [&] { runner.interrupt(); });
  for_each_in_parallel(job.cells.size(), job.parallel, [&](size_t position, const std::stop_token& broken) {
    const std::stop_callback on_break(broken, [&] { runner.interrupt(); });
    runner.run_cell(position);
  });
  return runner.take_kept();
}

}  // namespace aenv::matrix
