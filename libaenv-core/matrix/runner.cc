#include "matrix/runner.h"

#include <atomic>
#include <mutex>

#include "base/parallel.h"
#include "matrix/clone.h"
#include "service/backpressure.h"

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

// The state of one call of run_cells, which the threads of all cells share.
class Runner final : Progress {
 public:
  Runner(service::VmService& service, const service::Source& source, const Job& job,
         const OutputFolder& output, Observer& observer)
      : service_(service),
        source_(service.pin(source, job.start.cold)),
        job_(job),
        output_(output),
        observer_(observer) {}

  void run_cell(size_t position, const Cell& cell);
  // Cancels the run. If it is called again, the first reason is kept.
  void cancel(const Cancellation& why);
  Kept take_kept() { return std::move(kept_); }

 private:
  void warn(std::string_view message) override { observer_.on_warning(message); }
  // Makes one attempt at a cell, and returns whether to try again.
  bool attempt(size_t position, CellResult& result);
  Clone start_clone(const Cell& cell);
  [[nodiscard]] agent::Run command_for(const CellResult& result) const;
  // These two are called after a cell's last attempt.
  void collect(Clone& clone, CellResult& result);
  void keep_or_remove(Clone& clone, CellResult& result);

  service::VmService& service_;
  const std::unique_ptr<service::PinnedSource> source_;
  const Job& job_;
  const OutputFolder& output_;
  Observer& observer_;

  service::Backpressure backpressure_;
  std::stop_source cancelled_;
  std::atomic<const Cancellation*> why_cancelled_ = nullptr;
  std::atomic<bool> had_error_ = false;
  // Guards kept_, to which the cells' threads add at the same time.
  std::mutex kept_mutex_;
  Kept kept_;
};

void Runner::cancel(const Cancellation& why) {
  const Cancellation* none = nullptr;
  why_cancelled_.compare_exchange_strong(none, &why);
  cancelled_.request_stop();
}

void Runner::run_cell(size_t position, const Cell& cell) {
  CellResult result{.cell = cell};
  if (cancelled_.stop_requested() || had_error_) {
    const Cancellation& why = cancelled_.stop_requested() ? *why_cancelled_ : kAfterError;
    result.verdict = why.verdict;
    result.reason = why.reason;
    return observer_.on_finished(position, result);
  }
  const Clock::time_point began = Clock::now();
  while (attempt(position, result)) {
    result.notes.push_back(fmt::format("attempt {} failed: {}", result.attempts, result.reason));
  }
  result.seconds = milliseconds_since(began) / 1000;
  if (result.verdict == Verdict::kError) had_error_ = true;
  observer_.on_finished(position, result);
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
    slot = backpressure_.enter([&] { clone.emplace(start_clone(result.cell)); });
  } catch (const Error& error) {
    return note_error(error);
  }
  // This is outside the try blocks: an observer's failure ends the whole run, and is not this cell's error.
  observer_.on_clone_started(position);
  try {
    result.log = output_.new_log(result.cell, result.attempts);
    const UniqueFd log = open_file(result.log, O_WRONLY | O_CREAT | O_TRUNC);
    const auto failure = clone->run(command_for(result), log.get());
    result.verdict = failure ? Verdict::kFailed : Verdict::kPassed;
    result.reason = failure.value_or("");
    if (failure && !is_last && !cancelled_.stop_requested()) return true;
    collect(*clone, result);
    if (failure && job_.fail_fast) cancel(kFailFast);
    keep_or_remove(*clone, result);
    return false;
  } catch (const Error& error) {
    return note_error(error);
  }
}

Clone Runner::start_clone(const Cell& cell) {
  if (cancelled_.stop_requested()) fail(ErrorCode::kFailed, "cancelled while it waited for room");
  service::StartRequest request{.spec = job_.start};
  request.spec.name = vm::numbered_name(job_.start.name, cell.number);
  return {service_, source_->start(request, *this), cancelled_.get_token()};
}

agent::Run Runner::command_for(const CellResult& result) const {
  agent::Run command = job_.command;
  command.env.push_back(fmt::format("AENV_CELL={}", result.cell.number));
  command.env.push_back(fmt::format("AENV_ATTEMPT={}", result.attempts));
  for (std::string& entry : result.cell.environment()) command.env.push_back(std::move(entry));
  return command;
}

void Runner::collect(Clone& clone, CellResult& result) {
  for (const Path& path : job_.collect) {
    std::optional<std::string> why_not_collected;
    try {
      why_not_collected = clone.collect(job_.command, path, output_.files_of(result.cell), job_.disk_reserve);
    } catch (const Error& error) {
      const bool cancelled = cancelled_.stop_requested();
      why_not_collected = cancelled ? why_cancelled_.load()->reason : error.what();
      if (!cancelled && result.verdict == Verdict::kPassed) {
        result.verdict = Verdict::kError;
        result.reason = fmt::format("collecting {}: {}", path.native(), error.what());
        continue;
      }
    }
    if (why_not_collected)
      result.notes.push_back(fmt::format("{} was not collected: {}", path.native(), *why_not_collected));
  }
}

void Runner::keep_or_remove(Clone& clone, CellResult& result) try {
  if (result.verdict != Verdict::kFailed || !job_.keep_failed || !clone.exists()) return clone.remove(*this);
  result.notes.push_back("kept as VM " + clone.id().text());
  const std::lock_guard lock(kept_mutex_);
  kept_.push_back(clone.release());
} catch (const Error& error) {
  // The error is recorded and not thrown, because a retry would repeat the command's changes to its volumes.
  if (result.verdict != Verdict::kPassed) result.notes.push_back(result.reason);
  result.verdict = Verdict::kError;
  result.reason = error.what();
}

}  // namespace

Kept run_cells(service::VmService& service, const service::Source& source, const std::vector<Cell>& cells,
               const Job& job, const OutputFolder& output, Observer& observer, const std::stop_token& stop) {
  Runner runner(service, source, job, output, observer);
  for (const Cell& cell : cells) output.clear(cell);
  const std::stop_callback on_stop(stop, [&] { runner.cancel(kInterrupted); });
  for_each_in_parallel(cells.size(), job.parallel, [&](size_t position, const std::stop_token& broken) {
    const std::stop_callback on_break(broken, [&] { runner.cancel(kInterrupted); });
    runner.run_cell(position, cells[position]);
  });
  return runner.take_kept();
}

}  // namespace aenv::matrix
