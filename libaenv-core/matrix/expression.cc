#include "matrix/expression.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <compare>
#include <set>

#include "base/text.h"

namespace aenv::matrix {
namespace {

using Kind = Value::Kind;

// The first two limits are GitHub's. The third is for all that the functions in one matrix produce, since a
// short expression could otherwise stand for gigabytes.
constexpr size_t kMaxExpressionBytes = 21'000;
constexpr size_t kMaxExpressionDepth = 50;
constexpr size_t kMaxComputedBytes = 64 * kMiB;
constexpr std::string_view kExpressionStart = "${{";
constexpr auto kContexts = std::to_array<std::string_view>(
    {"github", "inputs", "vars", "needs", "env", "secrets", "matrix", "strategy", "job", "steps", "runner"});

Value make_boolean(bool truth) { return {Kind::kBoolean, truth ? "true" : "false"}; }
Value make_string(std::string text) { return {Kind::kString, std::move(text)}; }

double as_number(const Value& value) {
  if (value.kind == Kind::kBoolean) return value.text == "true" ? 1 : 0;
  return value.is_scalar() ? number_in(value.text) : std::nan("");
}

std::string as_text(const Value& value) {
  return value.is_list() ? "Array" : value.is_map() ? "Object" : value.text;
}

bool is_truthy(const Value& value) {
  if (!value.is_scalar()) return true;
  if (value.kind == Kind::kString) return !value.text.empty();
  return as_number(value) != 0 && !std::isnan(as_number(value));
}

// Two strings are compared as text, and any other pair as numbers.
std::partial_ordering compare_loosely(const Value& left, const Value& right) {
  if (left.kind == Kind::kString && right.kind == Kind::kString)
    return fold_case(left.text) <=> fold_case(right.text);
  return as_number(left) <=> as_number(right);
}

const Value* item_at(const Value& collection, const Value& index) {
  if (collection.is_map()) return index.is_scalar() ? collection.find(index.text) : nullptr;
  const double position = as_number(index);
  if (!(position >= 0 && position < static_cast<double>(collection.items.size()))) return nullptr;
  return &collection.items[static_cast<size_t>(position)];
}

// Evaluates one expression while it parses it. Each method for a part of the grammar takes `is_needed`, which
// is false in an operand that a short circuit leaves out. Such an operand may name any context.
class Evaluator {
 public:
  // `source` begins after the "${{". `computed_bytes` counts towards kMaxComputedBytes.
  Evaluator(std::string_view source, size_t& computed_bytes)
      : rest_(source), source_bytes_(source.size()), computed_bytes_(computed_bytes) {}

  Value evaluate() {
    Value value = either(true);
    expect("}}");
    return value;
  }

  // The text after the expression's "}}".
  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  [[noreturn]] void reject_syntax(std::string_view wanted) const {
    fail(ErrorCode::kDamaged, "the expression needs {} {}", wanted,
         rest_.empty() ? "at its end" : fmt::format("before '{:.20}'", rest_));
  }

  void skip_spaces() {
    constexpr std::string_view kNoBreakSpace = "\u00a0";
    for (;; rest_.remove_prefix(kNoBreakSpace.size())) {
      rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
      if (!rest_.starts_with(kNoBreakSpace)) return;
    }
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (source_bytes_ - rest_.size() > kMaxExpressionBytes)
      fail(ErrorCode::kDamaged, "the expression is longer than {} bytes", kMaxExpressionBytes);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) reject_syntax(fmt::format("'{}'", token));
  }

  // Takes a name, or with `is_number` a numeral.
  std::string_view take_word(bool is_number) {
    const std::string_view marks = is_number ? ".+-" : "_-";
    const auto end = std::ranges::find_if_not(rest_, [&](char letter) {
      return std::isalnum(static_cast<unsigned char>(letter)) != 0 || marks.find(letter) != std::string::npos;
    });
    const std::string_view word(rest_.begin(), end);
    if (word.empty()) reject_syntax("a value");
    rest_.remove_prefix(word.size());
    return word;
  }

  void charge(size_t bytes) {
    computed_bytes_ += bytes;
    if (computed_bytes_ > kMaxComputedBytes)
      fail(ErrorCode::kDamaged, "the expressions produce more than {} MiB", kMaxComputedBytes / kMiB);
  }

  void append(std::string& text, std::string_view more) {
    charge(more.size());
    text += more;
  }

  Value either(bool is_needed) {
    if (++depth_ > kMaxExpressionDepth)
      fail(ErrorCode::kDamaged, "the expression is nested more than {} deep", kMaxExpressionDepth);
    Value left = both(is_needed);
    while (accept("||")) {
      Value right = both(is_needed && !is_truthy(left));
      if (!is_truthy(left)) left = std::move(right);
    }
    --depth_;
    return left;
  }

  Value both(bool is_needed) {
    Value left = equality(is_needed);
    while (accept("&&")) {
      Value right = equality(is_needed && is_truthy(left));
      if (is_truthy(left)) left = std::move(right);
    }
    return left;
  }

  Value equality(bool is_needed) {
    for (Value left = ordering(is_needed);;) {
      const bool wants_equal = accept("==");
      if (!wants_equal && !accept("!=")) return left;
      left = make_boolean(std::is_eq(compare_loosely(left, ordering(is_needed))) == wants_equal);
    }
  }

  Value ordering(bool is_needed) {
    for (Value left = negation(is_needed);;) {
      const bool wants_less = accept("<");
      if (!wants_less && !accept(">")) return left;
      const bool allows_equal = rest_.starts_with('=') && accept("=");
      const std::partial_ordering order = compare_loosely(left, negation(is_needed));
      left = make_boolean((wants_less ? std::is_lt(order) : std::is_gt(order)) ||
                          (allows_equal && std::is_eq(order)));
    }
  }

  Value negation(bool is_needed) {
    size_t count = 0;
    while (accept("!")) ++count;
    Value value = indexed(is_needed);
    return count == 0 ? std::move(value) : make_boolean(is_truthy(value) == (count % 2 == 0));
  }

  Value indexed(bool is_needed) {
    Value value = primary(is_needed);
    // After a "*", the value is a list of matches, and each further index applies to all of them.
    for (bool is_filtered = false;;) {
      const bool in_brackets = accept("[");
      if (!in_brackets && !accept(".")) return value;
      const bool takes_all = accept("*");
      const Value index = takes_all     ? Value()
                          : in_brackets ? either(is_needed)
                                        : make_string(std::string(take_word(false)));
      if (in_brackets) expect("]");
      Value matches{Kind::kList};
      for (const Value& collection : is_filtered ? std::span(value.items) : std::span(&value, 1)) {
        if (takes_all) {
          matches.items.insert(matches.items.end(), collection.items.begin(), collection.items.end());
        } else if (const Value* item = item_at(collection, index)) {
          matches.items.push_back(*item);
        }
      }
      is_filtered = is_filtered || takes_all;
      value = is_filtered             ? std::move(matches)
              : matches.items.empty() ? Value()
                                      : std::move(matches.items[0]);
    }
  }

  Value primary(bool is_needed) {
    if (accept("(")) {
      Value value = either(is_needed);
      expect(")");
      return value;
    }
    if (accept("'")) return quoted();
    const bool is_number = rest_.substr(0, 1).find_first_of("0123456789+-.") == 0;
    const std::string word(take_word(is_number));
    if (is_number && std::isnan(number_in(word))) fail(ErrorCode::kDamaged, "'{:.60}' is not a number", word);
    if (is_number || word == "NaN" || word == "Infinity") return {Kind::kNumber, word};
    if (word == "true" || word == "false") return {Kind::kBoolean, word};
    if (word == "null") return {};
    if (accept("(")) return call(word, is_needed);
    if (std::ranges::count(kContexts, to_lower(word)) == 0)
      fail(ErrorCode::kDamaged, "the expression has the unknown name '{:.60}'; text needs 'quotes'", word);
    if (!is_needed) return {};
    fail(ErrorCode::kDamaged,
         "this expression cannot be worked out, because only GitHub knows '{}'; write its value instead",
         word);
  }

  Value quoted() {
    for (std::string text;; text += '\'') {
      const size_t end = rest_.find('\'');
      if (end == std::string_view::npos)
        fail(ErrorCode::kDamaged, "a quote in the expression is never closed");
      text += rest_.substr(0, end);
      rest_.remove_prefix(end + 1);
      if (!rest_.starts_with('\'')) return make_string(std::move(text));
      rest_.remove_prefix(1);
    }
  }

  // The arguments of case() are conditions that alternate with results, and last a default.
  Value choose_case(bool is_needed) {
    for (std::optional<Value> chosen;;) {
      Value condition = either(is_needed && !chosen);
      if (accept(")")) return chosen ? std::move(*chosen) : std::move(condition);
      const bool is_open = is_needed && !chosen;
      if (is_open && condition.kind != Kind::kBoolean)
        fail(ErrorCode::kDamaged, "each condition of case() must be true or false");
      expect(",");
      Value result = either(is_open && is_truthy(condition));
      if (is_open && is_truthy(condition)) chosen = std::move(result);
      expect(",");
    }
  }

  Value call(const std::string& typed_name, bool is_needed) {
    const std::string name = to_lower(typed_name);
    if (name == "case") return choose_case(is_needed);
    std::vector<Value> arguments;
    if (!accept(")")) {
      arguments.push_back(either(is_needed));
      while (accept(",")) arguments.push_back(either(is_needed));
      expect(")");
    }
    if (!is_needed) return {};
    const auto is = [&](std::string_view function, size_t min_count, size_t max_count) {
      if (name == function && (arguments.size() < min_count || arguments.size() > max_count))
        fail(ErrorCode::kDamaged, "{}() does not take {} arguments", typed_name, arguments.size());
      return name == function;
    };
    if (is("format", 1, SIZE_MAX)) return format_text(as_text(arguments[0]), std::span(arguments).subspan(1));
    if (is("join", 1, 2)) {
      return join_items(arguments[0],
                        arguments.size() == 2 && arguments[1].is_scalar() ? arguments[1].text : ",");
    }
    if (is("fromjson", 1, 1)) {
      // The densest JSON has an item for every two bytes.
      charge(arguments[0].text.size() / 2 * sizeof(Value));
      return Value::from_json(as_text(arguments[0]));
    }
    if (is("tojson", 1, 1)) {
      Value json = make_string(arguments[0].to_json("  "));
      charge(json.text.size());
      return json;
    }
    if (is("contains", 2, 2) || is("startswith", 2, 2) || is("endswith", 2, 2))
      return make_boolean(search(name, arguments[0], arguments[1]));
    fail(ErrorCode::kDamaged,
         "this expression cannot be worked out, because a matrix has no function {:.60}()", typed_name);
  }

  static bool search(std::string_view function, const Value& whole, const Value& part) {
    if (function == "contains" && whole.is_list()) {
      return std::ranges::any_of(whole.items,
                                 [&](const Value& item) { return std::is_eq(compare_loosely(item, part)); });
    }
    if (!whole.is_scalar() || !part.is_scalar()) return false;
    const std::string text = fold_case(whole.text);
    const std::string wanted = fold_case(part.text);
    return function == "contains"     ? text.find(wanted) != std::string::npos
           : function == "startswith" ? text.starts_with(wanted)
                                      : text.ends_with(wanted);
  }

  Value join_items(const Value& list, std::string_view separator) {
    if (!list.is_list()) return make_string(list.text);
    std::string text;
    for (size_t i = 0; i < list.items.size(); ++i) {
      if (i > 0) append(text, separator);
      append(text, as_text(list.items[i]));
    }
    return make_string(std::move(text));
  }

  Value format_text(std::string_view pattern, std::span<const Value> arguments) {
    std::string text;
    for (size_t brace = 0; (brace = pattern.find_first_of("{}")) != std::string_view::npos;) {
      append(text, pattern.substr(0, brace));
      pattern.remove_prefix(brace);
      if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
        text += pattern[0];
        pattern.remove_prefix(2);
        continue;
      }
      const size_t end = pattern.find('}');
      const bool is_closed = end != 0 && end != std::string_view::npos;
      const uint64_t index =
          is_closed ? parse_unsigned(pattern.substr(1, end - 1)).value_or(SIZE_MAX) : SIZE_MAX;
      if (index >= arguments.size())
        fail(ErrorCode::kDamaged, "format() has no argument for '{:.20}'", pattern);
      append(text, as_text(arguments[index]));
      pattern.remove_prefix(end + 1);
    }
    append(text, pattern);
    return make_string(std::move(text));
  }

  std::string_view rest_;
  const size_t source_bytes_;
  size_t& computed_bytes_;
  size_t depth_ = 0;
};

// A text that is one whole expression gives that expression's value. Any other text gives a string.
Value interpolate(std::string_view text, size_t& computed_bytes) {
  std::string result;
  for (std::string_view rest = text;;) {
    const size_t start = rest.find(kExpressionStart);
    result += rest.substr(0, start);
    if (start == std::string_view::npos) return make_string(std::move(result));
    Evaluator evaluator(rest.substr(start + kExpressionStart.size()), computed_bytes);
    Value value = evaluator.evaluate();
    if (start == 0 && rest.size() == text.size() && evaluator.rest().empty()) return value;
    result += as_text(value);
    rest = evaluator.rest();
  }
}

void reject_equal_keys(const Value& map) {
  std::set<std::string> seen;
  for (const Value& key : map.keys) {
    if (!seen.insert(fold_case(key.text)).second) key.origin->reject("'{}' is set twice", key.text);
  }
}

// Gives an expression's result the place of the expression, and checks it as the YAML parser would have.
void place_at(Value& value, const yaml::Node& origin) {
  value.origin = &origin;
  if (value.text.find('\0') != std::string::npos) origin.reject("a value cannot hold a NUL character");
  for (Value& item : value.items) place_at(item, origin);
  for (Value& key : value.keys) place_at(key, origin);
  reject_equal_keys(value);
}

bool is_insert_directive(std::string_view key) {
  return key.starts_with(kExpressionStart) && key.ends_with("}}") &&
         trim(key.substr(3, key.size() - 5)) == "insert";
}

void move_to_end(std::vector<Value>& from, std::vector<Value>& to) {
  std::ranges::move(from, std::back_inserter(to));
}

Value resolve_node(const yaml::Node& node, size_t& computed_bytes) {
  Value value{.kind = node.is_list() ? Kind::kList : Kind::kMap, .origin = &node};
  if (node.is_list()) {
    for (const yaml::Node& item : node.items("a list")) {
      Value resolved = resolve_node(item, computed_bytes);
      // An expression that gives a list stands for that list's items.
      if (resolved.is_list() && !item.is_list()) {
        move_to_end(resolved.items, value.items);
      } else {
        value.items.push_back(std::move(resolved));
      }
    }
  } else if (node.is_map()) {
    for (const yaml::Entry& entry : node.entries("a map")) {
      Value resolved = resolve_node(entry.value, computed_bytes);
      if (is_insert_directive(entry.name())) {
        if (!resolved.is_map()) entry.key.reject("only a map can be inserted");
        move_to_end(resolved.keys, value.keys);
        move_to_end(resolved.items, value.items);
        continue;
      }
      value.keys.push_back(resolve_node(entry.key, computed_bytes));
      if (!value.keys.back().is_scalar()) entry.key.reject("a key cannot be a list or a map");
      value.items.push_back(std::move(resolved));
    }
    reject_equal_keys(value);
  } else {
    const std::string& text = node.text("a value");
    try {
      value = node.is_null() ? Value{Kind::kNull, text} : interpolate(text, computed_bytes);
    } catch (const Error& error) {
      node.reject("'{:.80}': {}", text, error.what());
    }
    place_at(value, node);
  }
  return value;
}

}  // namespace

Value resolve_expressions(const yaml::Node& node) {
  size_t computed_bytes = 0;
  return resolve_node(node, computed_bytes);
}

}  // namespace aenv::matrix
