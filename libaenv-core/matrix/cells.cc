#include "matrix/cells.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/spelling.h"
#include "base/text.h"
#include "base/typed_text.h"
#include "matrix/combinations.h"

namespace aenv::matrix {
namespace {

// aenv-fork(1) states these limits.
constexpr size_t kMaxCells = 10'000;
constexpr size_t kMaxVariables = 1'000;
constexpr size_t kMaxNameBytes = 1'024;
constexpr size_t kMaxRuleMatches = 10'000'000;
// The most memory that all cells together may use. Each cell holds its own copy of its values.
constexpr size_t kMaxBytes = 256 * kMiB;
constexpr auto kKeywords = std::to_array<std::string_view>({"include", "exclude"});

using Names = std::set<std::string, std::less<>>;

// The variables of one value, or of one item of include or exclude.
struct Flattened {
  Variables variables;
  Names names;

  // A value that is a map gives one variable for each of its keys, NAME_KEY.
  void add(const std::string& name, const yaml::Node& value) {
    if (name.size() > kMaxNameBytes)
      value.reject("the name '{:.60}...' is longer than {} bytes", name, kMaxNameBytes);
    if (name.empty() || name.find('=') != std::string::npos) {
      value.reject("'{}' cannot be the name of an environment variable", name);
    }
    if (value.is_map()) {
      for (const yaml::Entry& entry : value.entries(name)) add(name + "_" + entry.name(), entry.value);
    } else if (!names.insert(name).second) {
      value.reject("'{}' is set twice", name);
    } else {
      variables.push_back({name, value.text("'" + name + "'")});
    }
  }
};

size_t bytes_of(const Variables& variables) {
  size_t bytes = 0;
  for (const Variable& variable : variables)
    bytes += sizeof variable + variable.name.size() + variable.value.size();
  return bytes;
}

// Builds the cells of a matrix. Call `multiply` for each axis, then `exclude` and then `include` for each
// item of those lists, and last `finish`. Every limit is checked before `finish` allocates the cells.
class Expansion {
 public:
  void multiply(const yaml::Entry& axis);
  void exclude(const yaml::Node& item);
  void include(const yaml::Node& item);
  std::vector<Cell> finish(const yaml::Node& matrix);

 private:
  Variables read_rule(const yaml::Node& item, std::string_view keyword);
  // The combinations that have the rule's values and are not excluded.
  std::vector<size_t> remaining_matches(const Variables& rule, const yaml::Node& item);
  void count_names(const Names& names, const yaml::Node& cause);
  void charge(size_t bytes, const yaml::Node& cause);

  Combinations combinations_;
  std::vector<bool> is_excluded_;
  size_t excluded_count_ = 0;
  // `additions_` has the items of include that matched a combination, without the variables that belong to an
  // axis. `additions_to_` maps a combination's number to the indexes of the additions that extend it.
  std::vector<Variables> additions_;
  std::map<size_t, std::vector<size_t>> additions_to_;
  // The items of include that matched no combination, and so became new cells. Later items do not extend
  // them.
  std::vector<Variables> extras_;
  Names names_;
  size_t used_bytes_ = 0;
  size_t rule_matches_ = 0;
};

void Expansion::count_names(const Names& names, const yaml::Node& cause) {
  names_.insert(names.begin(), names.end());
  if (names_.size() > kMaxVariables) cause.reject("the matrix has more than {} variables", kMaxVariables);
}

void Expansion::charge(size_t bytes, const yaml::Node& cause) {
  used_bytes_ += bytes;
  if (used_bytes_ > kMaxBytes)
    cause.reject("the matrix is too large: its cells' values take more than {} MiB", kMaxBytes / kMiB);
}

Variables Expansion::read_rule(const yaml::Node& item, std::string_view keyword) {
  Flattened rule;
  for (const yaml::Entry& entry : item.entries(fmt::format("each item of {}", keyword)))
    rule.add(entry.name(), entry.value);
  if (rule.variables.empty()) item.reject("this item of {} names no variable", keyword);
  count_names(rule.names, item);
  return std::move(rule.variables);
}

std::vector<size_t> Expansion::remaining_matches(const Variables& rule, const yaml::Node& item) {
  std::vector<size_t> numbers = combinations_.matching(rule, rule_matches_);
  if (rule_matches_ > kMaxRuleMatches)
    item.reject("the items of include and exclude match more than {} times", kMaxRuleMatches);
  std::erase_if(numbers, [&](size_t number) { return is_excluded_[number]; });
  return numbers;
}

void Expansion::multiply(const yaml::Entry& axis) {
  const std::string& name = axis.name();
  if (axis.value.is_text()) {
    axis.value.reject("expected a list for '{0}'; write {0}: [{1:.60}]", name, axis.value.text(name));
  }
  const std::vector<yaml::Node>& items = axis.value.items("'" + name + "'");
  if (items.empty()) axis.key.reject("'{}' has no values", name);
  if (const auto keyword = closest_word(name, kKeywords); !keyword.empty() && items.front().is_map()) {
    axis.key.reject("unknown key '{}'; did you mean '{}'?", name, keyword);
  }
  const size_t count_before = std::max<size_t>(combinations_.count(), 1);
  if (count_before * items.size() > kMaxCells) {
    axis.key.reject("with '{}' the matrix has more than {} cells", name, kMaxCells);
  }

  charge(used_bytes_ * (items.size() - 1), axis.key);
  std::vector<Variables> values;
  for (const yaml::Node& item : items) {
    Flattened value;
    value.add(name, item);
    if (value.variables.empty()) item.reject("this value of '{}' is empty", name);
    for (const std::string& variable : value.names) {
      if (combinations_.has_variable(variable)) item.reject("'{}' is set twice", variable);
    }
    count_names(value.names, item);
    charge(count_before * bytes_of(value.variables), axis.key);
    values.push_back(std::move(value.variables));
  }
  combinations_.add_axis(std::move(values));
  is_excluded_.resize(combinations_.count());
}

void Expansion::exclude(const yaml::Node& item) {
  const Variables rule = read_rule(item, "exclude");
  for (const Variable& variable : rule) {
    if (combinations_.has_variable(variable.name)) continue;
    const std::string_view closest = closest_word(variable.name, combinations_.variable_names());
    const auto& entries = item.entries("exclude");
    const auto entry = std::find_if(entries.begin(), entries.end(),
                                    [&](const yaml::Entry& e) { return e.name() == variable.name; });
    (entry != entries.end() ? entry->key : item)
        .reject("exclude names '{}', which is not a variable of the matrix{}", variable.name,
                closest.empty() ? "" : fmt::format("; did you mean '{}'?", closest));
  }
  for (const size_t number : remaining_matches(rule, item)) {
    is_excluded_[number] = true;
    ++excluded_count_;
  }
}

void Expansion::include(const yaml::Node& item) {
  Variables rule = read_rule(item, "include");
  const std::vector<size_t> numbers = remaining_matches(rule, item);
  if (numbers.empty()) {
    charge(bytes_of(rule), item);
    extras_.push_back(std::move(rule));
    if (combinations_.count() - excluded_count_ + extras_.size() > kMaxCells)
      item.reject("with this the matrix has more than {} cells", kMaxCells);
    return;
  }
  std::erase_if(rule, [&](const Variable& variable) { return combinations_.has_variable(variable.name); });
  if (rule.empty()) return;
  charge(numbers.size() * bytes_of(rule), item);
  for (const size_t number : numbers) additions_to_[number].push_back(additions_.size());
  additions_.push_back(std::move(rule));
}

std::vector<Cell> Expansion::finish(const yaml::Node& matrix) {
  std::vector<Cell> cells;
  for (size_t number = 0; number < combinations_.count(); ++number) {
    if (is_excluded_[number]) continue;
    Variables variables = combinations_.at(number);
    std::map<std::string_view, size_t> positions;
    for (const size_t addition : additions_to_[number]) {
      for (const Variable& variable : additions_[addition]) {
        const auto [position, is_new] = positions.try_emplace(variable.name, variables.size());
        (is_new ? variables.emplace_back() : variables[position->second]) = variable;
      }
    }
    cells.push_back({cells.size() + 1, std::move(variables)});
  }
  for (Variables& variables : extras_) cells.push_back({cells.size() + 1, std::move(variables)});
  if (cells.empty()) {
    matrix.reject("{}", combinations_.count() > 0 ? "every cell is excluded"
                                                  : "no variables; write 'NAME: [VALUE, ...]'");
  }
  return cells;
}

}  // namespace

std::string Cell::title() const {
  std::vector<std::string> pairs;
  for (const Variable& variable : variables) pairs.push_back(variable.name + "=" + variable.value);
  return printable(join(pairs, " "));
}

std::vector<std::string> Cell::environment() const {
  std::set<std::string_view> names;
  for (const Variable& variable : variables) names.insert(variable.name);
  std::vector<std::string> entries;
  for (const Variable& variable : variables) {
    entries.push_back(variable.name + "=" + variable.value);
    std::string plain = variable.name;
    std::replace_if(
        plain.begin(), plain.end(), [](char letter) { return letter == '-' || letter == '.'; }, '_');
    if (!names.contains(plain)) entries.push_back(plain + "=" + variable.value);
  }
  return entries;
}

std::vector<Cell> expand(const yaml::Node& document) {
  const std::vector<yaml::Entry>& entries = document.entries("the matrix");
  for (const yaml::Entry& entry : entries) {
    const std::string key = yaml::canonical_key(entry.name());
    if (key == "fail-fast" || key == "max-parallel") {
      entry.key.reject("'{}' does not belong in the matrix; use {}", key,
                       key == "fail-fast" ? "--fail-fast" : "--jobs");
    }
  }
  // Accept a matrix that was copied out of a workflow with its "strategy:" or "matrix:" key.
  if (entries.size() == 1 && entries[0].value.is_map()) {
    const std::string key = yaml::canonical_key(entries[0].name());
    if (key == "matrix" || key == "strategy") return expand(entries[0].value);
  }
  Expansion expansion;
  const yaml::Node* includes = nullptr;
  const yaml::Node* excludes = nullptr;
  for (const yaml::Entry& entry : entries) {
    const std::string key = yaml::canonical_key(entry.name());
    if (key == "include" || key == "exclude") {
      const yaml::Node*& rules = key == "include" ? includes : excludes;
      if (std::exchange(rules, &entry.value) != nullptr) entry.key.reject("'{}' is set twice", key);
    } else {
      expansion.multiply(entry);
    }
  }
  if (excludes != nullptr) {
    for (const yaml::Node& item : excludes->items("exclude")) expansion.exclude(item);
  }
  if (includes != nullptr) {
    for (const yaml::Node& item : includes->items("include")) expansion.include(item);
  }
  return expansion.finish(document);
}

Shard Shard::parse(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, '/');
  const uint64_t index = parse_unsigned(parts.front()).value_or(0);
  const uint64_t count = parse_unsigned(parts.back()).value_or(0);
  if (parts.size() != 2 || index == 0 || index > count) {
    fail(ErrorCode::kUsage, "'{}' is not I/N with I from 1 to N, such as 2/4", text);
  }
  return {index, count};
}

}  // namespace aenv::matrix
