#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace aenv::matrix {

// A path that may have the shell's wildcards "*", "?" and "[...]", and "**" for any number of folders. As in
// the shell, a wildcard does not match a name's leading dot. A name also matches the very same text.
class PathPattern {
 public:
  // Throws kUsage if ".." follows a wildcard.
  explicit PathPattern(std::string text);

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool has_wildcards() const { return !parts_.empty(); }
  // The folder before the first name with a wildcard, or the whole path if there is none.
  [[nodiscard]] const Path& base() const { return base_; }
  // How many levels below `base` a match can be.
  [[nodiscard]] uint32_t depth() const;
  // `relative` starts from `base`.
  [[nodiscard]] bool matches(const Path& relative) const;

 private:
  std::string text_;
  Path base_;
  std::vector<std::string> parts_;
};

}  // namespace aenv::matrix
