#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/yaml.h"

namespace aenv::matrix {

// A part of a matrix once its expressions have been worked out, or a result within an expression.
struct Value {
  // A scalar of the YAML file is kNull or kString. Only expressions make booleans and numbers.
  enum class Kind { kNull, kBoolean, kNumber, kString, kList, kMap };

  Kind kind = Kind::kNull;
  std::string text;          // of a scalar, as it was typed
  std::vector<Value> items;  // of a list, or the values of a map
  std::vector<Value> keys;   // of a map, one for each of `items`
  // Where the value, or the expression that made it, is in the file. The document must outlive the value.
  const yaml::Node* origin = nullptr;

  [[nodiscard]] bool is_list() const { return kind == Kind::kList; }
  [[nodiscard]] bool is_map() const { return kind == Kind::kMap; }
  [[nodiscard]] bool is_scalar() const { return !is_list() && !is_map(); }
  // Returns the value of a map's key, whatever its letter case, or null if there is none.
  [[nodiscard]] const Value* find(std::string_view key) const;
  // With `indent`, each item has a line of its own, indented by that much more than its parent.
  [[nodiscard]] std::string to_json(std::string_view indent = {}) const;

  // Throws kDamaged if the text is not JSON. Numbers keep their spelling.
  static Value from_json(std::string_view text);
};

// Returns the text in upper case, which is the form in which GitHub compares keys and values.
std::string fold_case(std::string_view text);
// Returns the number that GitHub takes the text for, or NaN if there is none.
double number_in(std::string_view text);

}  // namespace aenv::matrix
