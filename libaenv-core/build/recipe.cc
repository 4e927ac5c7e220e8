#include "build/recipe.h"

#include <algorithm>
#include <array>

#include "base/codec.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/typed_text.h"
#include "build/words.h"

namespace aenv::build {
namespace {

template <typename... Texts>
constexpr auto list_of(Texts... texts) {
  return std::array{std::string_view(texts)...};
}

// In the order of Keyword.
constexpr auto kKeywords =
    list_of("ADD", "ARG", "CMD", "COPY", "ENTRYPOINT", "ENV", "EXPOSE", "FROM", "HEALTHCHECK", "LABEL",
            "MAINTAINER", "ONBUILD", "RUN", "SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR");
constexpr auto kAddFlags = list_of("checksum", "chmod", "chown", "exclude", "keep-git-dir", "link", "unpack");
constexpr auto kCopyFlags = list_of("chmod", "chown", "exclude", "from", "link", "parents");
constexpr auto kFromFlags = list_of("platform");
constexpr auto kHealthFlags = list_of("interval", "retries", "start-interval", "start-period", "timeout");
constexpr auto kRunFlags = list_of("device", "mount", "network", "security");

constexpr auto kSwitches = list_of("keep-git-dir", "link", "parents", "unpack");

constexpr std::string_view kSpaces = " \t\n\r\v\f";
constexpr size_t kMaxTitleBytes = 240;

std::string suggestion(std::string_view typed, std::span<const std::string_view> known,
                       std::string_view dashes) {
  const std::string_view near = closest_word(typed, known);
  return near.empty() ? "; see aenv-template(5)" : fmt::format("; did you mean {}{}?", dashes, near);
}

Flag parse_flag(Keyword keyword, std::string_view word) {
  const size_t equals = word.find('=');
  Flag flag{.name = to_lower(word.substr(0, equals))};
  if (equals != std::string_view::npos) flag.value = word.substr(equals + 1);
  const auto known = flags_of(keyword);
  if (std::ranges::find(known, flag.name) == known.end()) {
    fail(ErrorCode::kDamaged, "{} --{} is not supported{}", to_string(keyword), flag.name,
         suggestion(flag.name, known, "--"));
  }
  const bool is_switch = std::ranges::count(kSwitches, flag.name) > 0;
  if (!flag.value && !is_switch) fail(ErrorCode::kDamaged, "write --{}=VALUE, with no space", flag.name);
  return flag;
}

std::optional<Document> parse_list(std::string_view text) {
  if (!text.starts_with('[')) return std::nullopt;
  try {
    return Document::parse(text, "it");
  } catch (const Error&) {
    return std::nullopt;  // shell text such as "[ -e file ] && ..."
  }
}

// Returns nullopt if an element of the list is not a string.
std::optional<std::vector<std::string>> strings_of(const Document& list) try {
  return list.as<std::vector<std::string>>("it");
} catch (const Error&) {
  return std::nullopt;
}

// The part of the arguments that may be in exec form.
std::string_view list_part(Keyword keyword, std::string_view arguments) {
  using enum Keyword;
  if (keyword == kHealthcheck) return cut_first_word(arguments).second;
  constexpr std::array kTakingLists{kAdd, kCmd, kCopy, kEntrypoint, kRun, kShell, kVolume};
  return std::ranges::count(kTakingLists, keyword) > 0 ? arguments : "";
}

}  // namespace

Keyword parse_keyword(std::string_view word) {
  const std::string lower = to_lower(word);
  for (size_t i = 0; i < kKeywords.size(); ++i) {
    if (to_lower(kKeywords[i]) == lower) return static_cast<Keyword>(i);
  }
  fail(ErrorCode::kDamaged, "unknown instruction '{}'{}", word.substr(0, 60),
       suggestion(word, kKeywords, ""));
}

std::string_view to_string(Keyword keyword) { return kKeywords.at(static_cast<size_t>(keyword)); }

std::span<const std::string_view> flags_of(Keyword keyword) {
  switch (keyword) {
    case Keyword::kAdd:
      return kAddFlags;
    case Keyword::kCopy:
      return kCopyFlags;
    case Keyword::kFrom:
      return kFromFlags;
    case Keyword::kHealthcheck:
      return kHealthFlags;
    case Keyword::kRun:
      return kRunFlags;
    default:
      return {};
  }
}

Instruction Instruction::parse(Keyword keyword, std::string place, std::string_view text, char escape) {
  Instruction instruction{.keyword = keyword, .place = std::move(place)};
  check_limit(text.size(), kMaxInstructionBytes, "bytes in an instruction");
  for (text = trim(text); text.starts_with("--");) {
    const std::string_view word = text.substr(0, first_word_length(text, escape));
    if (word != "--" && flags_of(keyword).empty()) break;
    text = trim(text.substr(word.size()));
    if (word == "--") break;
    instruction.flags.push_back(parse_flag(keyword, word.substr(2)));
  }
  instruction.arguments = text;
  instruction.check();
  return instruction;
}

void Instruction::check() const {
  size_t size_bytes = arguments.size();
  for (const Flag& flag : flags) size_bytes += flag.name.size() + (flag.value ? flag.value->size() : 0);
  check_limit(size_bytes, kMaxInstructionBytes, "bytes in an instruction");
  check_limit(flags.size(), kMaxFlags, "flags");
  check_limit(documents.size(), kMaxDocuments, "here-documents");
  const bool is_command =
      keyword == Keyword::kRun || keyword == Keyword::kCmd || keyword == Keyword::kEntrypoint;
  if (!is_command && cut_first_word(arguments).first.empty())
    fail(ErrorCode::kDamaged, "{} needs an argument", to_string(keyword));
  if (const auto list = parse_list(list_part(keyword, arguments)); list && !strings_of(*list))
    fail(ErrorCode::kDamaged, "a JSON list can hold only strings; put each word in double quotes");
}

std::string Instruction::title() const {
  std::string whole(to_string(keyword));
  for (const Flag& flag : flags) whole += " --" + flag.name + (flag.value ? "=" + *flag.value : "");
  whole += " " + arguments;
  for (const HereDocument& document : documents) whole += " " + document.content;
  return to_title(whole);
}

std::string to_title(std::string_view text) {
  std::string line;
  for (std::string_view rest = text; !rest.empty() && line.size() <= kMaxTitleBytes;) {
    const auto [word, after] = cut_first_word(rest);
    line.append(line.empty() ? "" : " ").append(word);
    rest = after;
  }
  if (line.size() <= kMaxTitleBytes) return line;
  size_t end = kMaxTitleBytes;
  while (end > 0 && (line[end] & 0xc0) == 0x80) --end;  // do not split a UTF-8 character
  return line.substr(0, end) + "...";
}

std::optional<std::vector<std::string>> parse_exec_form(std::string_view text) {
  const auto list = parse_list(text);
  return list ? strings_of(*list) : std::nullopt;
}

std::string to_exec_form(const std::vector<std::string>& words) { return to_json_text(words); }

std::pair<std::string_view, std::string_view> cut_first_word(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  const size_t end = std::min(text.find_first_of(kSpaces), text.size());
  return {text.substr(0, end), trim(text.substr(end))};
}

}  // namespace aenv::build
