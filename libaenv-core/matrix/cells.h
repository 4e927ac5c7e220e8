#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/yaml.h"

// From a matrix file to the list of its cells.
namespace aenv::matrix {

struct Variable {
  std::string name;
  std::string value;

  bool operator==(const Variable&) const = default;
};

struct Cell {
  size_t number = 0;  // from 1, in the whole matrix
  std::vector<Variable> variables;

  // "python=3.10 db=sqlite", safe for a terminal.
  [[nodiscard]] std::string title() const;
  // "KEY=VALUE" for each variable. A name with "-" or ".", which a shell cannot read, also comes with "_".
  [[nodiscard]] std::vector<std::string> environment() const;
};

// Every combination, the first variable changing slowest, less those excluded, then with the includes, by
// the rules of GitHub Actions. A matrix with no cell is an error.
std::vector<Cell> expand(const yaml::Node& document);

struct Shard {
  size_t index = 1;
  size_t count = 1;

  // "I/N", with I from 1.
  static Shard parse(std::string_view text);
  // Cells are assigned round-robin, so that neighbours, which tend to be alike, go to different shards.
  [[nodiscard]] bool has(const Cell& cell) const { return (cell.number - 1) % count == index - 1; }
};

}  // namespace aenv::matrix
