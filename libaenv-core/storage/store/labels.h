#pragma once

#include <map>
#include <string>
#include <vector>

// The labels that users put on VMs and volumes, and filters that select by them.
namespace aenv::store {

using Labels = std::map<std::string, std::string>;

// Each word is "KEY=VALUE", or "KEY" for an empty value. If a key repeats, its last value wins. The result
// has passed both checks below.
Labels parse_labels(const std::vector<std::string>& words);
// Throws kUsage if a label holds a control character, or is not UTF-8.
void check_label_text(const Labels& labels);
// Throws kUsage if the labels take more than 16 KiB together.
void check_label_size(const Labels& labels);
// Formats labels for people to read, as "KEY=VALUE,KEY=VALUE".
std::string format_labels(const Labels& labels);

// A filter admits an object that meets all of its conditions: "label=KEY", "label=KEY=VALUE", "name=PATTERN",
// and "state=WORD" for objects that have states.
class Filter {
 public:
  explicit Filter(const std::vector<std::string>& conditions, const std::vector<std::string>& states = {});

  [[nodiscard]] bool admits(const std::string& name, const Labels& labels, std::string_view state = {}) const;

 private:
  std::vector<std::string> keys_;
  std::vector<std::pair<std::string, std::string>> labels_;
  std::vector<std::string> name_patterns_;
  std::vector<std::string> states_;
};

}  // namespace aenv::store
