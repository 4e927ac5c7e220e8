#include "matrix/cells.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/spelling.h"
#include "base/text.h"
#include "matrix/combinations.h"

namespace aenv::matrix {
namespace {

// aenv-fork(1) states these limits.
constexpr size_t kMaxCells = 10'000;
constexpr size_t kMaxRuns = 100'000;
constexpr size_t kMaxVariables = 1'000;
constexpr size_t kMaxNameBytes = 1'024;
constexpr size_t kMaxRuleMatches = 10'000'000;
// The most memory that all cells together may use. Each cell holds its own copy of its values.
constexpr size_t kMaxBytes = 256 * kMiB;
constexpr auto kKeywords = std::to_array<std::string_view>({"include", "exclude"});

using Variables = std::vector<Variable>;

// One key of a cell, with the variables that its value gives.
struct Assignment {
  const Value* key;
  std::string folded_key;
  Variables variables;
};
using Assignments = std::vector<Assignment>;

size_t bytes_of(const Variables& variables) {
  size_t bytes = 0;
  for (const Variable& variable : variables)
    bytes += sizeof variable + variable.name.size() + variable.value.size();
  return bytes;
}

size_t bytes_of(const Assignments& assignments) {
  size_t bytes = 0;
  for (const Assignment& assignment : assignments) bytes += bytes_of(assignment.variables);
  return bytes;
}

[[noreturn]] void reject_kind(const Value& value, std::string_view wanted, std::string_view what) {
  value.origin->reject("expected {} for {}, not {}", wanted, what,
                       value.is_list()  ? "a list"
                       : value.is_map() ? "'key: value'"
                                        : fmt::format("'{:.60}'", value.text));
}

const std::vector<Value>& items_of_list(const Value& value, std::string_view what) {
  if (!value.is_list() && value.kind != Value::Kind::kNull) reject_kind(value, "a list", what);
  return value.items;
}

void require_map(const Value& value, std::string_view what) {
  if (!value.is_map() && value.kind != Value::Kind::kNull) reject_kind(value, "lines of 'key: value'", what);
}

// Builds the cells of a matrix. Call `multiply` for each axis, then `exclude` and then `include` for each
// item of those lists, and last `finish`. Every limit is checked before `finish` allocates the cells.
class Expansion {
 public:
  explicit Expansion(Progress& progress) : progress_(progress) {}

  void multiply(const Value& key, const Value& values);
  void exclude(const Value& rule);
  void include(const Value& rule);
  std::vector<Cell> finish(const Value& matrix);

 private:
  Assignment assign(const Value& key, const Value& value);
  // A map gives a variable for each key, NAME_KEY. A list gives NAME as JSON, and NAME_0 and so on.
  void flatten(const std::string& name, const Value& value, bool is_in_list, Variables& variables);
  // The combinations that have the rule's values and are not excluded.
  std::vector<size_t> remaining_matches(const Value& rule, std::string_view keyword);
  void charge(size_t bytes, const Value& cause);

  Progress& progress_;
  Combinations combinations_;
  std::vector<Assignments> axes_;
  std::vector<bool> is_excluded_;
  size_t excluded_count_ = 0;
  // `additions_` has the items of include that matched a combination, without the keys that name an axis.
  // `additions_to_` maps a combination's number to the indexes of the additions that extend it.
  std::vector<Assignments> additions_;
  std::map<size_t, std::vector<size_t>> additions_to_;
  // The items of include that matched no combination, and so became new cells. Later items do not extend
  // them.
  std::vector<Assignments> extras_;
  // Maps each variable's folded name to its first spelling, which all cells then use.
  std::map<std::string, std::string> spellings_;
  size_t used_bytes_ = 0;
  Combinations::Search search_;
};

void Expansion::charge(size_t bytes, const Value& cause) {
  used_bytes_ += bytes;
  if (used_bytes_ > kMaxBytes)
    cause.origin->reject("the matrix is too large: its cells' values take more than {} MiB",
                         kMaxBytes / kMiB);
}

void Expansion::flatten(const std::string& name, const Value& value, bool is_in_list, Variables& variables) {
  const yaml::Node& place = *value.origin;
  if (name.size() > kMaxNameBytes)
    place.reject("the name '{:.60}...' is longer than {} bytes", name, kMaxNameBytes);
  if (name.empty() || name.find('=') != std::string::npos)
    place.reject("'{}' cannot be the name of an environment variable", name);
  if (!value.is_map() || value.items.empty()) {
    const std::string& spelling = spellings_.try_emplace(fold_case(name), name).first->second;
    if (spellings_.size() > kMaxVariables)
      place.reject("the matrix has more than {} variables", kMaxVariables);
    variables.push_back({spelling, value.is_scalar() ? value.text : value.to_json(), is_in_list});
  }
  for (size_t i = 0; i < value.items.size(); ++i) {
    flatten(name + "_" + (value.is_map() ? value.keys[i].text : std::to_string(i)), value.items[i],
            is_in_list || value.is_list(), variables);
  }
}

Assignment Expansion::assign(const Value& key, const Value& value) {
  Assignment assignment{&key, fold_case(key.text)};
  flatten(key.text, value, false, assignment.variables);
  return assignment;
}

std::vector<size_t> Expansion::remaining_matches(const Value& rule, std::string_view keyword) {
  require_map(rule, fmt::format("each item of {}", keyword));
  if (rule.keys.empty()) rule.origin->reject("this item of {} names no variable", keyword);
  std::vector<size_t> numbers = combinations_.matching(rule, search_);
  if (search_.steps > kMaxRuleMatches)
    rule.origin->reject("the items of include and exclude match more than {} times", kMaxRuleMatches);
  for (const auto& [value, other] : std::exchange(search_.near_misses, {})) {
    progress_.warn(fmt::format(
        "{}: {} does not match {}, since values are text; for GitHub they are equal unless both are quoted",
        value->origin->place(), value->text, other));
  }
  std::erase_if(numbers, [&](size_t number) { return is_excluded_[number]; });
  return numbers;
}

void Expansion::multiply(const Value& key, const Value& values) {
  const std::string& name = key.text;
  if (values.is_scalar() && values.kind != Value::Kind::kNull)
    values.origin->reject("expected a list for '{0}'; write {0}: [{1:.60}]", name, values.text);
  const std::vector<Value>& items = items_of_list(values, "'" + name + "'");
  if (items.empty()) key.origin->reject("'{}' has no values", name);
  const size_t count_before = std::max<size_t>(combinations_.count(), 1);
  if (count_before * items.size() > kMaxCells)
    key.origin->reject("with '{}' the matrix has more than {} cells", name, kMaxCells);

  charge(used_bytes_ * (items.size() - 1), key);
  Assignments& axis = axes_.emplace_back();
  for (const Value& item : items) {
    axis.push_back(assign(key, item));
    charge(count_before * bytes_of(axis.back().variables), key);
  }
  combinations_.add_axis(name, items);
  is_excluded_.resize(combinations_.count());
}

void Expansion::exclude(const Value& rule) {
  for (const Value& key : rule.keys) {
    if (combinations_.has_axis(key.text)) continue;
    std::vector<std::string_view> names;
    for (const Assignments& axis : axes_) names.emplace_back(axis.front().key->text);
    const std::string_view closest = closest_word(key.text, names);
    key.origin->reject("exclude names '{}', which is not a variable of the matrix{}", key.text,
                       closest.empty() ? "" : fmt::format("; did you mean '{}'?", closest));
  }
  for (const size_t number : remaining_matches(rule, "exclude")) {
    is_excluded_[number] = true;
    ++excluded_count_;
  }
}

void Expansion::include(const Value& rule) {
  const std::vector<size_t> numbers = remaining_matches(rule, "include");
  Assignments assignments;
  // A new cell has the keys that name an axis first. A combination keeps its own values for those keys.
  for (const bool names_axis : {true, false}) {
    if (names_axis && !numbers.empty()) continue;
    for (size_t i = 0; i < rule.keys.size(); ++i) {
      if (combinations_.has_axis(rule.keys[i].text) == names_axis)
        assignments.push_back(assign(rule.keys[i], rule.items[i]));
    }
  }
  charge(std::max<size_t>(numbers.size(), 1) * bytes_of(assignments), rule);
  if (numbers.empty()) {
    extras_.push_back(std::move(assignments));
    if (combinations_.count() - excluded_count_ + extras_.size() > kMaxCells)
      rule.origin->reject("with this the matrix has more than {} cells", kMaxCells);
  } else if (!assignments.empty()) {
    for (const size_t number : numbers) additions_to_[number].push_back(additions_.size());
    additions_.push_back(std::move(assignments));
  }
}

// Two keys may give variables of one name, as "a: {b: 1}" and "a_b: 2" do, which an environment cannot hold.
Cell make_cell(size_t number, const std::vector<const Assignment*>& assignments) {
  Cell cell{number};
  std::set<std::string_view> names;
  for (const Assignment* assignment : assignments) {
    for (const Variable& variable : assignment->variables) {
      if (!names.insert(variable.name).second)
        assignment->key->origin->reject("'{}' is set twice", variable.name);
      cell.variables.push_back(variable);
    }
  }
  return cell;
}

std::vector<Cell> Expansion::finish(const Value& matrix) {
  std::vector<Cell> cells;
  for (size_t number = 0; number < combinations_.count(); ++number) {
    if (is_excluded_[number]) continue;
    std::vector<const Assignment*> chosen;
    for (const size_t position : combinations_.at(number)) chosen.push_back(&axes_[chosen.size()][position]);
    std::map<std::string_view, size_t> places;
    for (const size_t addition : additions_to_[number]) {
      for (const Assignment& assignment : additions_[addition]) {
        const auto [place, is_new] = places.try_emplace(assignment.folded_key, chosen.size());
        (is_new ? chosen.emplace_back() : chosen[place->second]) = &assignment;
      }
    }
    cells.push_back(make_cell(cells.size() + 1, chosen));
  }
  for (const Assignments& extra : extras_) {
    std::vector<const Assignment*> chosen;
    for (const Assignment& assignment : extra) chosen.push_back(&assignment);
    cells.push_back(make_cell(cells.size() + 1, chosen));
  }
  if (cells.empty()) {
    matrix.origin->reject("{}", combinations_.count() > 0 ? "every cell is excluded"
                                                          : "no variables; write 'NAME: [VALUE, ...]'");
  }
  return cells;
}

void check_for_misspelling(const Value& key, const Value& values, Dialect dialect, Progress& progress) {
  const std::string_view keyword = closest_word(key.text, kKeywords);
  if (keyword.empty() || !values.is_list() || values.items.empty() || !values.items.front().is_map()) return;
  if (dialect == Dialect::kMatrixFile)
    key.origin->reject("unknown key '{}'; did you mean '{}'?", key.text, keyword);
  progress.warn(fmt::format("{}: '{}' is a variable, as it is for GitHub; did you mean '{}'?",
                            key.origin->place(), key.text, keyword));
}

}  // namespace

std::string Cell::values_text() const {
  std::vector<std::string> pairs;
  for (const Variable& variable : variables) {
    if (!variable.is_in_list) pairs.push_back(variable.name + "=" + variable.value);
  }
  return pairs.empty() ? "default" : printable(join(pairs, " "));
}

std::string Cell::title() const { return values_text() + (run == 0 ? "" : fmt::format(" (run {})", run)); }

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

std::string Cell::substitute(std::string_view text) const {
  std::string result;
  for (size_t start = 0; (start = text.find("${")) != std::string_view::npos;) {
    const size_t end = text.find('}', start);
    if (end == std::string_view::npos || text.substr(start).starts_with("${{"))
      fail(ErrorCode::kUsage, "write a variable as ${{NAME}}, not as '{}'", text.substr(start));
    const std::string_view name = text.substr(start + 2, end - start - 2);
    const std::string prefix = fold_case(name) + "=";
    const std::vector<std::string> entries = environment();
    const auto found = std::ranges::find_if(
        entries, [&](const std::string& entry) { return fold_case(entry).starts_with(prefix); });
    if (found == entries.end()) fail(ErrorCode::kUsage, "the cell has no variable '{}'", name);
    result += std::string(text.substr(0, start)) + found->substr(found->find('=') + 1);
    text.remove_prefix(end + 1);
  }
  return result + std::string(text);
}

std::vector<Cell> expand(const Value& matrix, Dialect dialect, Progress& progress) {
  require_map(matrix, "the matrix");
  Expansion expansion(progress);
  const Value* includes = nullptr;
  const Value* excludes = nullptr;
  for (size_t i = 0; i < matrix.keys.size(); ++i) {
    const Value& key = matrix.keys[i];
    const std::string word = dialect == Dialect::kWorkflow ? key.text : to_lower(key.text);
    if (word == "include" || word == "exclude") {
      (word == "include" ? includes : excludes) = &matrix.items[i];
    } else {
      check_for_misspelling(key, matrix.items[i], dialect, progress);
      expansion.multiply(key, matrix.items[i]);
    }
  }
  if (excludes != nullptr) {
    for (const Value& rule : items_of_list(*excludes, "exclude")) expansion.exclude(rule);
  }
  if (includes != nullptr) {
    for (const Value& rule : items_of_list(*includes, "include")) expansion.include(rule);
  }
  return expansion.finish(matrix);
}

std::vector<Cell> repeat_cells(const std::vector<Cell>& cells, size_t count) {
  size_t bytes = 0;
  for (const Cell& cell : cells) bytes += bytes_of(cell.variables);
  if (count > kMaxRuns || cells.size() * count > kMaxRuns)
    fail(ErrorCode::kUsage, "that makes more than {} runs", kMaxRuns);
  if (bytes * count > kMaxBytes)
    fail(ErrorCode::kUsage, "the values of all runs take more than {} MiB", kMaxBytes / kMiB);
  std::vector<Cell> runs;
  for (const Cell& cell : cells) {
    for (size_t run = 1; run <= count; ++run) runs.push_back({cell.number, cell.variables, run});
  }
  return runs;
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
