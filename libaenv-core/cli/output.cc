#include "cli/output.h"

#include <sys/ioctl.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/json.h"
#include "base/text.h"

namespace aenv::cli {
namespace {

std::string pending_output;
std::string program_name;

// Keeps one thread's message from landing in the middle of another's status line.
std::mutex stderr_mutex;
bool status_line_shown = false;

void write_stderr(std::string_view text, bool is_status_line) {
  const std::lock_guard lock(stderr_mutex);
  const std::string whole = fmt::format("{}{}", status_line_shown ? "\r\x1b[K" : "", text);
  status_line_shown = is_status_line;
  try {
    write_all(STDERR_FILENO, as_bytes(whole), "stderr");
  } catch (const Error&) {
    // If stderr cannot be written, there is nowhere to report the failure.
  }
}

size_t columns_of(std::string_view text) {
  return static_cast<size_t>(
      std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; }));
}

}  // namespace

void print(std::string_view text) {
  pending_output += text;
  if (pending_output.size() >= 64 * kKiB) flush_output();
}

void print_line(std::string_view text) {
  pending_output += text;
  print("\n");
}

void print_json(const Json& json) { print_line(dump_json(json, 2)); }

void flush_output() { write_all(STDOUT_FILENO, as_bytes(std::exchange(pending_output, {})), "stdout"); }

void flush_output_quietly() {
  try {
    flush_output();
  } catch (const Error&) {
    // The caller is already reporting a failure.
  }
}

void set_program_name(std::string name) { program_name = std::move(name); }

void print_message(std::string_view message) {
  write_stderr(fmt::format("{}: {}\n", program_name, printable(message)), false);
}

void print_warning(std::string_view message) {
  static std::mutex mutex;  // keeps the threads of a matrix's cells from changing `last` at once
  static std::string last;
  const std::scoped_lock lock(mutex);
  if (std::exchange(last, message) != message) print_message(fmt::format("warning: {}", message));
}

void show_status_line(std::string_view line) { write_stderr(line, !line.empty()); }

bool wants_colour(int fd) {
  const char* no_colour = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return ::isatty(fd) != 0 && (no_colour == nullptr || *no_colour == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

size_t terminal_columns(int fd) {
  winsize size{};
  return ::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void JsonListing::add(const Json& item) {
  print(std::exchange(empty_, false) ? "[\n  " : ",\n  ");
  print(dump_json(item));
}

void JsonListing::finish() { print_line(empty_ ? "[]" : "\n]"); }

void Table::add(const std::vector<std::string>& cells) {
  auto& row = rows_.emplace_back();
  for (const std::string& cell : cells) row.push_back(cell.empty() ? "-" : printable(cell));
}

void Table::print() const {
  std::vector<size_t> widths;
  for (const auto& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], columns_of(row[i]));
  }
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i];
      if (i + 1 < row.size()) line.append(widths[i] - columns_of(row[i]) + 2, ' ');
    }
    print_line(line);
  }
}

std::string format_timestamp(std::string_view timestamp) {
  std::string text(timestamp.substr(0, 19));
  std::replace(text.begin(), text.end(), 'T', ' ');
  return text;
}

}  // namespace aenv::cli
