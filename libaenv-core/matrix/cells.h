#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "matrix/value.h"

// Expands a matrix to the list of its cells.
namespace aenv::matrix {

struct Variable {
  std::string name;
  std::string value;
  // The variable is a part of a list that another variable has as a whole, so titles leave it out.
  bool is_in_list = false;

  bool operator==(const Variable&) const = default;
};

struct Cell {
  size_t number = 0;  // the cell's position in the whole matrix, counted from 1
  std::vector<Variable> variables;
  size_t run = 0;  // if each cell is run several times, which of them this is, counted from 1

  // Returns text such as "python=3.10 db=sqlite", with control characters escaped.
  [[nodiscard]] std::string values_text() const;
  // Returns values_text, followed by text such as " (run 2)" if the cell is repeated.
  [[nodiscard]] std::string title() const;
  // Returns "KEY=VALUE" for each variable. A shell cannot read a variable with "-" or "." in its name, so
  // such a variable gets a second entry with "_" in place of those characters.
  [[nodiscard]] std::vector<std::string> environment() const;
  // Replaces each "${NAME}" in `text` with the value that `environment` gives NAME. Throws kUsage if it gives
  // none.
  [[nodiscard]] std::string substitute(std::string_view text) const;
};

// A workflow is read exactly as GitHub reads it. In a file that is only a matrix, "include" and "exclude" may
// have any letter case, and a key that looks like a misspelling of them is an error instead of a warning.
enum class Dialect { kWorkflow, kMatrixFile };

// Returns the cells by the rules of GitHub Actions. It forms every combination, with the first variable
// changing slowest, drops those that `exclude` matches, and then applies `include`. Throws if no cell
// results.
std::vector<Cell> expand(const Value& matrix, Dialect dialect, Progress& progress);
// Returns `count` runs of the first cell, then of the second, and so on.
std::vector<Cell> repeat_cells(const std::vector<Cell>& cells, size_t count);

struct Shard {
  size_t index = 1;
  size_t count = 1;

  // Parses "I/N", where I is from 1 to N.
  static Shard parse(std::string_view text);
  // Cells are assigned round-robin, so that neighbours, which tend to be alike, go to different shards.
  [[nodiscard]] bool has(const Cell& cell) const { return (cell.number - 1) % count == index - 1; }
};

}  // namespace aenv::matrix
