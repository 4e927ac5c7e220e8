#include "storage/store/labels.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace aenv::store {
namespace {

// All of a VM's labels are sent to its guest in one frame.
constexpr size_t kMaxLabelBytes = 16 * kKiB;

std::pair<std::string, std::optional<std::string>> split_at_equals(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) return {text, std::nullopt};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

void check_text(const std::string& label) {
  if (printable(label) != label)
    fail(ErrorCode::kUsage, "the label '{}' holds a control character, or is not UTF-8", label);
}

}  // namespace

Labels parse_labels(const std::vector<std::string>& words) {
  Labels labels;
  for (const std::string& word : words) {
    const auto [key, value] = split_at_equals(word);
    if (key.empty()) fail(ErrorCode::kUsage, "the label '{}' has no key; write KEY=VALUE", word);
    check_text(word);
    labels[key] = value.value_or("");
  }
  check_label_size(labels);
  return labels;
}

void check_label_text(const Labels& labels) {
  for (const auto& label : labels) check_text(format_labels({label}));
}

void check_label_size(const Labels& labels) {
  if (format_labels(labels).size() > kMaxLabelBytes)
    fail(ErrorCode::kUsage, "labels can take at most 16 KiB together");
}

std::string format_labels(const Labels& labels) {
  std::vector<std::string> words;
  for (const auto& [key, value] : labels)
    words.push_back(value.empty() ? key : fmt::format("{}={}", key, value));
  return join(words, ",");
}

Filter::Filter(const std::vector<std::string>& conditions, const std::vector<std::string>& states) {
  for (const std::string& condition : conditions) {
    const auto [typed, rest] = split_at_equals(condition);
    const std::string field = to_lower(typed);
    // An unset shell variable must not turn into a filter that admits everything.
    const std::string operand = rest.value_or("");
    if (field == "label" && !operand.empty() && operand.front() != '=') {
      const auto [key, value] = split_at_equals(operand);
      if (value) labels_.emplace_back(key, *value);
      keys_.push_back(key);
    } else if (field == "name" && !operand.empty()) {
      name_patterns_.push_back(operand);
    } else if (field == "state" && !states.empty()) {
      if (std::ranges::find(states, to_lower(operand)) == states.end())
        fail(ErrorCode::kUsage, "'{}' is not a state; there are {}", operand, join(states, ", "));
      states_.push_back(to_lower(operand));
    } else {
      fail(ErrorCode::kUsage, "'{}' is not a filter; write label=KEY[=VALUE]{} or name=PATTERN", condition,
           states.empty() ? "" : ", state=STATE");
    }
  }
}

bool Filter::admits(const std::string& name, const Labels& labels, std::string_view state) const {
  const auto has_key = [&](const std::string& key) { return labels.contains(key); };
  const auto has_value = [&](const auto& label) { return labels.at(label.first) == label.second; };
  const auto fits_name = [&](const std::string& pattern) {
    return !name.empty() && ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  // Nothing is in two states at once, so several state conditions match any one of them.
  return std::ranges::all_of(keys_, has_key) && std::ranges::all_of(labels_, has_value) &&
         std::ranges::all_of(name_patterns_, fits_name) &&
         (states_.empty() || std::ranges::find(states_, state) != states_.end());
}

}  // namespace aenv::store
