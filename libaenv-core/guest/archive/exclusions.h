#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace aenv::guest {

// The patterns of --exclude, which are those of a .gitignore file without its "!". A pattern with a slash
// before its end is matched from the top of the tree, and any other against names at every depth. A slash at
// the end matches only folders, and "**" stands for any number of folders.
class Exclusions {
 public:
  Exclusions() = default;
  // Throws kUsage for a pattern that could match nothing.
  explicit Exclusions(std::vector<std::string> patterns);

  // The pattern that matches just this path.
  static std::string pattern_for(std::string_view path);

  [[nodiscard]] const std::vector<std::string>& patterns() const { return patterns_; }
  // `path` is relative to the top of the tree. The folders above it are not looked at.
  [[nodiscard]] bool matches(const std::string& path, bool is_folder) const;

 private:
  struct Rule {
    std::vector<std::string> names;
    bool from_top = false;
    bool only_folders = false;
  };

  std::vector<std::string> patterns_;
  std::vector<Rule> rules_;
};

}  // namespace aenv::guest
