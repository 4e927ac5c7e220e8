#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "matrix/value.h"

namespace aenv::matrix {

// The Cartesian product of the matrix's axes. Combinations are numbered with the first axis changing slowest.
// They are computed from their numbers and not stored, and the time to find those that match a rule depends
// on the number of matches, not on the number of combinations.
class Combinations {
 public:
  // What a search has met with, besides its result.
  struct Search {
    size_t steps = 0;
    // Each is a value of a rule that no value of its axis equals, and one there that is the same number.
    std::vector<std::pair<const Value*, std::string>> near_misses;
  };

  // Adds an axis, whose name no other axis may have in any letter case.
  void add_axis(std::string_view name, const std::vector<Value>& values);

  // The number of combinations, which is 0 until an axis is added.
  [[nodiscard]] size_t count() const { return count_; }
  [[nodiscard]] bool has_axis(std::string_view name) const { return axis_named_.contains(fold_case(name)); }

  // Returns the position on each axis of a combination's value.
  [[nodiscard]] std::vector<size_t> at(size_t number) const;
  // Returns the numbers of the combinations that have every scalar of the map `rule` at the same place, in
  // ascending order. So a map or a list in a rule needs to give only a part of a value. Keys of the rule that
  // name no axis are ignored.
  [[nodiscard]] std::vector<size_t> matching(const Value& rule, Search& search) const;

 private:
  using Positions = std::vector<size_t>;  // on one axis, in ascending order

  // What an axis's values have at one place: as a whole, or under some keys and indexes.
  struct Index {
    Positions present;
    std::map<std::string, Positions> by_text;
    std::map<double, std::string> spellings;
    std::map<std::string, Index> children;

    void add(const Value& value, size_t position);
  };
  struct Axis {
    size_t size;
    Index index;
  };

  // Removes from `allowed` the positions whose values differ from `wanted`. Unset, it allows them all.
  static void narrow(const Index& index, const Value& wanted, size_t axis_size,
                     std::optional<Positions>& allowed, Search& search);

  std::vector<Axis> axes_;
  std::vector<size_t> varying_axes_;  // the axes that have several values
  std::map<std::string, size_t> axis_named_;
  size_t count_ = 0;
};

}  // namespace aenv::matrix
