#include "reporter.h"

#include <cstdlib>

#include "base/json.h"
#include "cli/output.h"
#include "matrix/json_report.h"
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

Reporter::Reporter(const std::vector<matrix::Cell>& cells, Format format)
    : cells_(cells),
      format_(format),
      live_(stderr_can_redraw()),
      results_(cells.size()),
      finished_(cells.size()) {}

Reporter::~Reporter() {
  if (live_) cli::show_status_line({});
}

void Reporter::on_clone_started(size_t position) {
  const std::lock_guard lock(mutex_);
  running_[position] = Clock::now();
  if (format_ != Format::kTap) return;
  if (!std::exchange(began_tap_, true)) cli::print(matrix::tap_plan(cells_.size()));
  print_what_is_due();
}

void Reporter::on_output(size_t position, const std::vector<std::string>& lines) {
  const std::string title = cells_[position].title();
  std::string text;
  for (const std::string& line : lines) text += fmt::format("[{}] {}\n", title, line);
  const std::lock_guard lock(mutex_);
  if (live_) cli::show_status_line({});
  write_all(STDERR_FILENO, as_bytes(text), "stderr");
}

void Reporter::on_finished(size_t position, matrix::CellResult result) {
  const std::lock_guard lock(mutex_);
  running_.erase(position);
  tally_.add(result.verdict);
  results_[position] = std::move(result);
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

void Reporter::forget_kept_vms() {
  const std::lock_guard lock(mutex_);
  for (matrix::CellResult& result : results_) result.remains.vm = result.remains.vm_shell = "";
}

void Reporter::print_remains() const {
  for (const matrix::CellResult& result : results_) {
    const matrix::Remains& remains = result.remains;
    const std::string& shell = remains.vm_shell.empty() ? remains.snapshot_shell : remains.vm_shell;
    if (!shell.empty())
      cli::print_message(fmt::format("for a shell in {}, run: {}", result.cell.title(), shell));
  }
}

void Reporter::finish(const std::optional<std::string>& trouble) {
  const std::lock_guard lock(mutex_);
  const bool was_live = std::exchange(live_, false);
  if (was_live) cli::show_status_line({});
  if (format_ == Format::kJson) {
    cli::print_json(matrix::results_to_json(results_, trouble));
  } else if (began_tap_ || !trouble) {
    if (!began_tap_) cli::print(matrix::tap_plan(cells_.size()));
    print_what_is_due();
    cli::print(matrix::tap_failure_rates(results_));
    cli::print(trouble ? matrix::tap_bail_out(*trouble) : matrix::tap_summary(tally_));
  }
  cli::flush_output();
  // On a terminal, the commands in the report have probably scrolled away.
  if (was_live && !trouble) print_remains();
}

}  // namespace aenv::forks
