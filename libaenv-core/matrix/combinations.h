#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "matrix/cells.h"

namespace aenv::matrix {

using Variables = std::vector<Variable>;

// The Cartesian product of the matrix's axes. Combinations are numbered with the first axis changing slowest.
// They are computed from their numbers and not stored, and the time to find those that match a rule depends
// on the number of matches, not on the number of combinations.
class Combinations {
 public:
  // Adds an axis. Each of its values sets one variable, or several if the value was a map in the YAML. No
  // other axis may have a variable of the same name.
  void add_axis(std::vector<Variables> values);

  // The number of combinations, which is 0 until an axis is added.
  [[nodiscard]] size_t count() const { return count_; }
  [[nodiscard]] bool has_variable(const std::string& name) const { return axis_of_.contains(name); }
  [[nodiscard]] std::vector<std::string_view> variable_names() const;

  [[nodiscard]] Variables at(size_t number) const;
  // Returns the numbers of the combinations that have all of the rule's values, in ascending order. Variables
  // of the rule that belong to no axis are ignored. Adds the number of steps that the search took to `work`.
  [[nodiscard]] std::vector<size_t> matching(const Variables& rule, size_t& work) const;

 private:
  std::vector<std::vector<Variables>> axes_;
  std::vector<size_t> varying_axes_;  // the axes that have several values
  std::map<std::string, size_t> axis_of_;
  // Maps a variable's name and value to the positions on its axis that have that value, in ascending order.
  std::map<std::pair<std::string, std::string>, std::vector<size_t>> positions_;
  size_t count_ = 0;
};

}  // namespace aenv::matrix
