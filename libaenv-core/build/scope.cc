#include "build/scope.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"

namespace aenv::build {

std::vector<std::string> Scope::words() const {
  auto listed = parse_exec_form(instruction_.arguments);
  std::vector<std::string> words = listed ? std::move(*listed) : typed_words();
  for (std::string& word : words) word = expand(word);
  budget_.spend(cost_of(words));
  return words;
}

std::vector<std::pair<std::string, std::string>> Scope::pairs() const {
  const std::vector<std::string> words = typed_words();
  if (words.size() > 1 && words[0].find('=') == std::string::npos)
    return {
        {expand(words[0]), expand(trim(std::string_view(instruction_.arguments).substr(words[0].size())))}};
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string_view word : words) {
    const size_t equals = word.find('=');
    std::string name = equals == std::string_view::npos ? "" : expand(word.substr(0, equals));
    if (name.empty()) fail(ErrorCode::kDamaged, "'{}' is not KEY=VALUE; quote a value that has spaces", word);
    pairs.emplace_back(std::move(name), expand(word.substr(equals + 1)));
  }
  budget_.spend(cost_of(pairs));
  return pairs;
}

std::vector<std::string> Scope::typed_flags(std::string_view name) const {
  std::vector<std::string> values;
  for (const Flag& flag : instruction_.flags) {
    if (flag.name == name) values.push_back(unquote_flag(flag.value.value_or("true"), escape_));
  }
  return values;
}

std::optional<std::string> Scope::flag(std::string_view name) const {
  const std::vector<std::string> values = typed_flags(name);
  const std::string value = values.empty() ? "" : expand(values.back());
  check_limit(value.size(), kMaxPathBytes, fmt::format("bytes in --{}", name));
  return value.empty() ? std::nullopt : std::optional(value);
}

std::string Scope::expand_origin(std::string_view typed) const {
  std::string name = expand(typed);
  if (name.empty() && !typed.empty())
    fail(ErrorCode::kDamaged, "from={} is empty; is its variable declared with ARG in this stage?", typed);
  return name;
}

std::optional<bool> Scope::switch_flag(std::string_view name) const {
  const auto value = flag(name);
  return value ? std::optional(parse_switch(*value, fmt::format("--{}", name))) : std::nullopt;
}

bool parse_switch(std::string_view text, std::string_view what) {
  const std::string word = to_lower(text);
  if (word == "true" || word == "t" || word == "1") return true;
  if (word == "false" || word == "f" || word == "0") return false;
  fail(ErrorCode::kDamaged, "{}: '{}' is neither true nor false", what, text);
}

uint32_t parse_permissions(std::string_view text, std::string_view what) {
  const auto bits = parse_unsigned(text, 8);
  if (!bits || *bits > ALLPERMS)
    fail(ErrorCode::kDamaged, "{}: '{}' is not an octal mode such as 755", what, text);
  return static_cast<uint32_t>(*bits);
}

}  // namespace aenv::build
