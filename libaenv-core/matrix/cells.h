#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/yaml.h"

// Expands a matrix file to the list of its cells.
namespace aenv::matrix {

struct Variable {
  std::string name;
  std::string value;

  bool operator==(const Variable&) const = default;
};

struct Cell {
  size_t number = 0;  // the cell's position in the whole matrix, counted from 1
  std::vector<Variable> variables;

  // Returns text such as "python=3.10 db=sqlite", with control characters escaped.
  [[nodiscard]] std::string title() const;
  // Returns "KEY=VALUE" for each variable. A shell cannot read a variable with "-" or "." in its name, so
  // such a variable gets a second entry with "_" in place of those characters.
  [[nodiscard]] std::vector<std::string> environment() const;
};

// Returns the cells by the rules of GitHub Actions. It forms every combination, with the first variable
// changing slowest, drops those that `exclude` matches, and then applies `include`. Throws if no cell
// results.
std::vector<Cell> expand(const yaml::Node& document);

struct Shard {
  size_t index = 1;
  size_t count = 1;

  // Parses "I/N", where I is from 1 to N.
  static Shard parse(std::string_view text);
  // Cells are assigned round-robin, so that neighbours, which tend to be alike, go to different shards.
  [[nodiscard]] bool has(const Cell& cell) const { return (cell.number - 1) % count == index - 1; }
};

}  // namespace aenv::matrix
