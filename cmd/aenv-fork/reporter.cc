#include "reporter.h"

#include <cstdlib>

#include "cli/output.h"
#include "matrix/tap.h"

namespace aenv::forks {
namespace {

bool stderr_can_redraw() {
  const char* terminal = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

// Truncates the line to at most `columns` bytes, without splitting a UTF-8 character. The result fits in
// `columns` columns, because no character is wider than its length in bytes.
std::string cut_to(std::string line, size_t columns) {
  if (line.size() <= columns) return line;
  while (columns > 0 && (line[columns] & 0xc0) == 0x80) --columns;
  return line.substr(0, columns);
}

}  // namespace

Reporter::Reporter(const std::vector<matrix::Cell>& cells)
    : cells_(cells), live_(stderr_can_redraw()), results_(cells.size()), finished_(cells.size()) {}

Reporter::~Reporter() {
  if (live_) cli::show_status_line({});
}

void Reporter::on_clone_started(size_t position) {
  const std::lock_guard lock(mutex_);
  running_[position] = Clock::now();
  if (!std::exchange(began_tap_, true)) cli::print(matrix::tap_plan(cells_.size()));
  print_what_is_due();
}

void Reporter::on_finished(size_t position, const matrix::CellResult& result) {
  const std::lock_guard lock(mutex_);
  running_.erase(position);
  tally_.add(result.verdict);
  results_[position] = result;
  finished_[position] = true;
  if (began_tap_) print_what_is_due();
}

void Reporter::on_warning(std::string_view message) { cli::print_warning(message); }

void Reporter::print_what_is_due() {
  if (live_) cli::show_status_line({});
  for (; printed_ < cells_.size() && finished_[printed_]; ++printed_) {
    cli::print(matrix::tap_result(printed_ + 1, results_[printed_]));
  }
  cli::flush_output();
}

void Reporter::redraw() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !live_) return;
  std::string line = fmt::format("[{}/{}] {}, {} running  {:.0f}s", tally_.total(), cells_.size(),
                                 tally_.text(), running_.size(), milliseconds_since(began_) / 1000);
  for (const auto& [position, since] : running_) {
    line += fmt::format("  | {} ({:.0f}s)", cells_[position].title(), milliseconds_since(since) / 1000);
  }
  cli::show_status_line(cut_to(line, cli::terminal_columns(STDERR_FILENO) - 1));
}

void Reporter::finish(const std::optional<std::string>& trouble) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(live_, false)) cli::show_status_line({});
  if (trouble && !began_tap_) return;
  if (!began_tap_) cli::print(matrix::tap_plan(cells_.size()));
  print_what_is_due();
  cli::print(trouble ? matrix::tap_bail_out(*trouble) : matrix::tap_summary(tally_));
  cli::flush_output();
}

}  // namespace aenv::forks
