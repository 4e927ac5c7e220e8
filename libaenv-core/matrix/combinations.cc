#include "matrix/combinations.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace aenv::matrix {

void Combinations::add_axis(std::vector<Variables> values) {
  for (size_t position = 0; position < values.size(); ++position) {
    for (const Variable& variable : values[position]) {
      axis_of_[variable.name] = axes_.size();
      positions_[{variable.name, variable.value}].push_back(position);
    }
  }
  if (values.size() > 1) varying_axes_.push_back(axes_.size());
  count_ = std::max<size_t>(count_, 1) * values.size();
  axes_.push_back(std::move(values));
}

std::vector<std::string_view> Combinations::variable_names() const {
  std::vector<std::string_view> names;
  for (const auto& [name, axis] : axis_of_) names.emplace_back(name);
  return names;
}

Variables Combinations::at(size_t number) const {
  Variables variables;
  size_t stride = count_;
  for (const std::vector<Variables>& axis : axes_) {
    stride /= axis.size();
    const Variables& value = axis[number / stride % axis.size()];
    variables.insert(variables.end(), value.begin(), value.end());
  }
  return variables;
}

std::vector<size_t> Combinations::matching(const Variables& rule, size_t& work) const {
  if (count_ == 0) return {};
  std::map<size_t, std::vector<size_t>> allowed;  // positions, for each axis that the rule names
  for (const Variable& variable : rule) {
    const auto axis = axis_of_.find(variable.name);
    if (axis == axis_of_.end()) continue;
    const auto found = positions_.find({variable.name, variable.value});
    if (found == positions_.end()) return {};
    work += found->second.size();
    const auto [positions, is_first] = allowed.try_emplace(axis->second, found->second);
    if (is_first) continue;
    std::vector<size_t> both;
    std::ranges::set_intersection(positions->second, found->second, std::back_inserter(both));
    if (both.empty()) return {};
    positions->second = std::move(both);
  }

  std::vector<size_t> numbers{0};
  for (const size_t axis : varying_axes_) {
    const size_t size = axes_[axis].size();
    std::vector<size_t>& positions = allowed[axis];
    if (positions.empty()) {
      positions.resize(size);
      std::iota(positions.begin(), positions.end(), 0);
    }
    for (const size_t number : std::exchange(numbers, {})) {
      for (const size_t position : positions) numbers.push_back(number * size + position);
    }
    work += numbers.size();
  }
  return numbers;
}

}  // namespace aenv::matrix
