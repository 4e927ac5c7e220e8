#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "build/matcher.h"

namespace aenv::build {

// Splits a path into its components, and resolves "." and "..". A ".." at the root is dropped.
std::vector<std::string> clean_components(std::string_view path);

// A list of patterns as in a .dockerignore file. Paths are relative to the folder that the patterns apply to.
// This class is not thread-safe.
//
// The last pattern to match a path, or a folder above it, decides. As in BuildKit, a pattern that matches a
// folder applies to the folder's contents only if it reversed the verdict that the earlier patterns gave for
// that folder.
class IgnoreRules {
 public:
  // The patterns of one kind, exclusions or exceptions, that can affect a path or anything below it.
  struct Candidates {
    Matcher::Attempts attempts;
    // The sorted numbers of the patterns that apply to everything below the path.
    std::vector<uint32_t> in_force;
  };

  // What the rules say about one path. A folder's verdict is all that is needed to evaluate its entries.
  struct Verdict {
    bool ignored = false;
    Candidates exclusions;
    Candidates exceptions;

    // Whether an exclusion pattern could still match something inside this folder.
    [[nodiscard]] bool may_match_below() const { return !exclusions.attempts.empty(); }
  };

  // Parses the bytes of an ignore file. Errors are kDamaged, and begin "FILE line N: ".
  static IgnoreRules parse(std::string_view bytes, std::string_view file_name);

  // Adds a pattern. A pattern that begins with "!" is an exception. Unlike in a file, a pattern that begins
  // with "/" matches nothing.
  void add(std::string_view pattern);

  // These three throw kDamaged if matching takes far more work than is reasonable for paths of that length.
  [[nodiscard]] Verdict evaluate(std::string_view path) const;
  [[nodiscard]] Verdict evaluate(const Verdict& folder, std::string_view name) const;
  [[nodiscard]] bool ignores(std::string_view path) const { return evaluate(path).ignored; }

  // Whether an exception pattern could re-include something inside an ignored folder.
  [[nodiscard]] bool may_except_below(const Verdict& folder) const;

  // The work done so far, in the units of Budget.
  [[nodiscard]] uint64_t work() const { return budget_.spent(); }

 private:
  void decide(Verdict& verdict) const;

  Matcher exclusions_;
  Matcher exceptions_;
  uint32_t count_ = 0;
  mutable Budget budget_{64 * kMiB, "too many patterns match each path at once; use fewer wildcards in them"};
};

}  // namespace aenv::build
