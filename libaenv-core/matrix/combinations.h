#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "matrix/cells.h"

namespace aenv::matrix {

using Variables = std::vector<Variable>;

// Every way to take one value from each axis. Combinations are numbered with the first axis changing slowest,
// and none is stored, so finding those that a rule fits costs what it finds and not a pass over all.
class Combinations {
 public:
  // A value is one variable, or several if it was a map. No other axis may have a variable of the same name.
  void add_axis(std::vector<Variables> values);

  // 0 until there is an axis.
  [[nodiscard]] size_t count() const { return count_; }
  [[nodiscard]] bool has_variable(const std::string& name) const { return axis_of_.contains(name); }
  [[nodiscard]] std::vector<std::string_view> variable_names() const;

  [[nodiscard]] Variables at(size_t number) const;
  // The numbers of the combinations that have each of the rule's values, in order. Variables of no axis are
  // ignored. `work` grows by the steps that this took.
  [[nodiscard]] std::vector<size_t> matching(const Variables& rule, size_t& work) const;

 private:
  std::vector<std::vector<Variables>> axes_;
  std::vector<size_t> varying_axes_;  // the axes that have several values
  std::map<std::string, size_t> axis_of_;
  // For a name and a value, the positions on its axis that have it, in order.
  std::map<std::pair<std::string, std::string>, std::vector<size_t>> positions_;
  size_t count_ = 0;
};

}  // namespace aenv::matrix
