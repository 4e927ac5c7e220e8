#pragma once

#include <map>
#include <string>
#include <vector>

// The labels that users put on VMs and volumes, and filters that select by them.
namespace aenv::store {

using Labels = std::map<std::string, std::string>;

// Each word is "KEY=VALUE", or "KEY" for an empty value. Later ones win.
Labels parse_labels(const std::vector<std::string>& words);
// "KEY=VALUE,KEY=VALUE", for people.
std::string format_labels(const Labels& labels);

// Conditions that must all hold: "label=KEY", "label=KEY=VALUE", "name=PATTERN", and "state=WORD" where there
// are states.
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
