#include "guest/archive/exclusions.h"

#include <fnmatch.h>

#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace aenv::guest {
namespace {

constexpr std::string_view kAnyFolders = "**";

// After a mismatch only the last "**" takes one more name, so the work is at most the product of the lengths.
bool matches_from_top(const std::vector<std::string>& pattern, std::string_view path) {
  const std::vector<std::string_view> names = split(path, '/');
  std::optional<std::pair<size_t, size_t>> resume;
  size_t at = 0;
  for (size_t name = 0; name < names.size();) {
    if (at < pattern.size() && pattern[at] == kAnyFolders) {
      resume = {++at, name};
    } else if (at < pattern.size() &&
               ::fnmatch(pattern[at].c_str(), std::string(names[name]).c_str(), 0) == 0) {
      ++at;
      ++name;
    } else if (resume) {
      at = resume->first;
      name = ++resume->second;
    } else {
      return false;
    }
  }
  return at == pattern.size();
}

}  // namespace

Exclusions::Exclusions(std::vector<std::string> patterns) : patterns_(std::move(patterns)) {
  for (const std::string& pattern : patterns_) {
    const auto refuse = [&](std::string_view reason) {
      fail(ErrorCode::kUsage, "--exclude '{}' {}", printable(pattern), reason);
    };
    if (pattern.starts_with('!'))
      refuse("is an exception, and those are not supported; write \\! for a name");
    Rule rule{.from_top = pattern.find('/') < pattern.find_last_not_of('/'),
              .only_folders = pattern.ends_with('/')};
    for (const std::string_view name : split(pattern, '/')) {
      if (name == "..") refuse("leads out of the folder that is copied");
      if (!name.empty() && name != ".") rule.names.emplace_back(name);
    }
    if (rule.names.empty()) refuse("names nothing inside the folder that is copied");
    if (rule.names.back() == kAnyFolders) rule.names.back() = "*";
    rules_.push_back(std::move(rule));
  }
}

std::string Exclusions::pattern_for(std::string_view path) {
  std::string pattern = "/";
  for (const char letter : path) {
    if (std::string_view("\\*?[").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

bool Exclusions::matches(const std::string& path, bool is_folder) const {
  for (const Rule& rule : rules_) {
    if (rule.only_folders && !is_folder) continue;
    if (rule.from_top ? matches_from_top(rule.names, path)
                      : ::fnmatch(rule.names[0].c_str(), path.c_str() + (path.rfind('/') + 1), 0) == 0) {
      return true;
    }
  }
  return false;
}

}  // namespace aenv::guest
