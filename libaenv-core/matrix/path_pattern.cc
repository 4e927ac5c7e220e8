#include "matrix/path_pattern.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"

namespace aenv::matrix {
namespace {

constexpr uint32_t kMaxWildcardDepth = 256;

}  // namespace

PathPattern::PathPattern(std::string text) : text_(std::move(text)) {
  for (const Path& part : Path(text_)) {
    if (parts_.empty() && part.native().find_first_of("*?[") == std::string::npos) {
      base_ /= part;
    } else if (part == "..") {
      fail(ErrorCode::kUsage, "'{}' has '..' after a wildcard", text_);
    } else if (!part.empty() && part != ".") {
      parts_.push_back(part);
    }
  }
}

uint32_t PathPattern::depth() const {
  return std::ranges::count(parts_, "**") != 0 ? kMaxWildcardDepth : static_cast<uint32_t>(parts_.size());
}

bool PathPattern::matches(const Path& relative) const {
  // reached[i] says whether the names so far can be what the first i parts stand for.
  std::vector<bool> reached(parts_.size() + 1);
  reached[0] = true;
  for (const Path& name : relative) {
    std::vector<bool> next(reached.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (!reached[i]) continue;
      const bool fits = name == parts_[i] || ::fnmatch(parts_[i].c_str(), name.c_str(), FNM_PERIOD) == 0;
      if (fits) next[i + 1] = true;
      if (parts_[i] != "**") continue;
      if (fits) next[i] = true;
      reached[i + 1] = true;
    }
    reached = std::move(next);
  }
  return reached.back();
}

}  // namespace aenv::matrix
