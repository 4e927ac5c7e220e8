#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "cli/command.h"

namespace aenv::cli {

// These functions buffer stdout. All but flush_output_quietly throw an Error if stdout cannot be written.
void print(std::string_view text);
void print_line(std::string_view text);
void print_json(const Json& json);
void flush_output();
void flush_output_quietly();

void set_program_name(std::string name);
// Prints "PROGRAM: message" on stderr as one line, with control characters escaped. Thread-safe.
void print_message(std::string_view message);
// Like print_message, with "warning: " before the message. A warning that equals the previous one is dropped,
// because every cell of a matrix or step of a build may raise the same warning.
void print_warning(std::string_view message);
// Replaces the status line on stderr with `line`. An empty `line` erases it, and so does print_message.
void show_status_line(std::string_view line);

// Whether to use colour on this stream.
bool wants_colour(int fd);

// Returns the width of the terminal on `fd`, or 80 if the width is unknown.
size_t terminal_columns(int fd);

// A table with aligned columns and a row of headings. Control characters in cells are escaped.
class Table {
 public:
  explicit Table(std::vector<std::string> headings) : rows_{std::move(headings)} {}
  void add(const std::vector<std::string>& cells);
  void print() const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

// Prints a JSON array with one item per line, so that a long listing need not be held in memory.
class JsonListing {
 public:
  void add(const Json& item);
  void finish();

 private:
  bool empty_ = true;
};

// The options that the listing subcommands share.
inline const Option kJsonOption{"--json", "", "print JSON"};
inline const std::vector<Option> kListingOptions{kJsonOption, {"-q,--quiet", "", "print IDs only"}};

// Formats a stored timestamp as "2026-01-31 23:59:59", in UTC.
std::string format_timestamp(std::string_view timestamp);

}  // namespace aenv::cli
