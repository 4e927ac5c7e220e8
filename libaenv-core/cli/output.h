#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "cli/command.h"

namespace aenv::cli {

// Stdout is buffered, and a failure to write it is an Error.
void print(std::string_view text);
void print_line(std::string_view text);
void print_json(const Json& json);
void flush_output();
void flush_output_quietly();

void set_program_name(std::string name);
// "PROGRAM: message" on stderr, as one line that is safe for a terminal. Any thread may call.
void print_message(std::string_view message);
// Like print_message, with "warning: " before the message, unless it repeats the last warning, as it may for
// each cell or build step.
void print_warning(std::string_view message);
// Draws a line on stderr in place of the last, or erases it if empty. A message erases it too.
void show_status_line(std::string_view line);

// Whether to use colour on this stream.
bool wants_colour(int fd);

// The width of the terminal on this stream, or 80.
size_t terminal_columns(int fd);

// Columns lined up under a heading. Cells are made safe for a terminal.
class Table {
 public:
  explicit Table(std::vector<std::string> headings) : rows_{std::move(headings)} {}
  void add(const std::vector<std::string>& cells);
  void print() const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

// Prints a JSON array an item to a line, so that a long listing need not be held in memory.
class JsonListing {
 public:
  void add(const Json& item);
  void finish();

 private:
  bool empty_ = true;
};

// What every listing takes.
inline const Option kJsonOption{"--json", "", "print JSON"};
inline const std::vector<Option> kListingOptions{kJsonOption, {"-q,--quiet", "", "print IDs only"}};

// "2026-01-31 23:59:59", in UTC, from a stored timestamp.
std::string format_timestamp(std::string_view timestamp);

}  // namespace aenv::cli
