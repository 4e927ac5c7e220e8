#include "matrix/combinations.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

namespace aenv::matrix {
namespace {

// Every spelling of null equals the empty text.
std::string comparable_text(const Value& scalar) {
  return scalar.kind == Value::Kind::kNull ? "" : fold_case(scalar.text);
}

std::string key_of_item(const Value& collection, size_t i) {
  return collection.is_map() ? fold_case(collection.keys[i].text) : std::to_string(i);
}

std::optional<double> numeral_value(const std::string& text) {
  const double number = number_in(text);
  return text.empty() || std::isnan(number) ? std::nullopt : std::optional(number);
}

std::vector<size_t> all_positions(size_t count) {
  std::vector<size_t> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

}  // namespace

void Combinations::Index::add(const Value& value, size_t position) {
  present.push_back(position);
  if (value.is_scalar()) by_text[comparable_text(value)].push_back(position);
  if (const auto number = numeral_value(value.text)) spellings.try_emplace(*number, value.text);
  for (size_t i = 0; i < value.items.size(); ++i)
    children[key_of_item(value, i)].add(value.items[i], position);
}

void Combinations::add_axis(std::string_view name, const std::vector<Value>& values) {
  Axis axis{values.size()};
  for (size_t position = 0; position < values.size(); ++position) axis.index.add(values[position], position);
  axis_named_[fold_case(name)] = axes_.size();
  if (values.size() > 1) varying_axes_.push_back(axes_.size());
  count_ = std::max<size_t>(count_, 1) * values.size();
  axes_.push_back(std::move(axis));
}

std::vector<size_t> Combinations::at(size_t number) const {
  std::vector<size_t> positions;
  size_t stride = count_;
  for (const Axis& axis : axes_) {
    stride /= axis.size;
    positions.push_back(number / stride % axis.size);
  }
  return positions;
}

void Combinations::narrow(const Index& index, const Value& wanted, size_t axis_size,
                          std::optional<Positions>& allowed, Search& search) {
  static const Index nothing;
  for (size_t i = 0; i < wanted.items.size(); ++i) {
    const auto child = index.children.find(key_of_item(wanted, i));
    narrow(child == index.children.end() ? nothing : child->second, wanted.items[i], axis_size, allowed,
           search);
  }
  if (!wanted.is_scalar() || (allowed && allowed->empty())) return;

  const std::string text = comparable_text(wanted);
  Positions equal;
  if (const auto found = index.by_text.find(text); found != index.by_text.end()) {
    equal = found->second;
  } else if (const auto number = numeral_value(wanted.text); number && index.spellings.contains(*number)) {
    search.near_misses.emplace_back(&wanted, index.spellings.at(*number));
  }
  // For GitHub, what a value lacks is null, and null equals these three.
  if (index.present.size() < axis_size && (text.empty() || text == "FALSE" || text == "0")) {
    std::ranges::set_difference(all_positions(axis_size), index.present, std::back_inserter(equal));
    std::ranges::sort(equal);
    search.steps += axis_size;
  }
  search.steps += equal.size();
  if (allowed) {
    std::ranges::set_intersection(*allowed, std::exchange(equal, {}), std::back_inserter(equal));
  }
  allowed = std::move(equal);
}

std::vector<size_t> Combinations::matching(const Value& rule, Search& search) const {
  if (count_ == 0) return {};
  std::map<size_t, std::optional<Positions>> allowed;  // for each axis that the rule names
  for (size_t i = 0; i < rule.keys.size(); ++i) {
    const auto named = axis_named_.find(fold_case(rule.keys[i].text));
    if (named == axis_named_.end()) continue;
    const Axis& axis = axes_[named->second];
    std::optional<Positions>& positions = allowed[named->second];
    narrow(axis.index, rule.items[i], axis.size, positions, search);
    if (positions && positions->empty()) return {};
  }

  std::vector<size_t> numbers{0};
  for (const size_t axis : varying_axes_) {
    const size_t size = axes_[axis].size;
    const Positions positions = allowed[axis] ? std::move(*allowed[axis]) : all_positions(size);
    for (const size_t number : std::exchange(numbers, {})) {
      for (const size_t position : positions) numbers.push_back(number * size + position);
    }
    search.steps += numbers.size();
  }
  return numbers;
}

}  // namespace aenv::matrix
