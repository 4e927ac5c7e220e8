#include "build/dockerfile.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/typed_text.h"
#include "build/line_ends.h"
#include "build/words.h"

namespace aenv::build {
namespace {

bool is_blank_or_comment(std::string_view line) { return trim(line).empty() || trim(line).starts_with('#'); }

struct Opening {
  std::string name;  // as typed
  bool strips_tabs = false;
};

// Finds the words that open here-documents, such as <<EOF, 3<<-"EOF" or << EOF. Within "((" and "))", "<<" is
// a shift.
std::vector<Opening> find_openings(std::string_view arguments) {
  std::vector<Opening> openings;
  // These words are shell syntax, so the escape character is a backslash even if the `escape` directive chose
  // another.
  const std::vector<std::string> words = split_words(arguments, '\\');
  bool in_arithmetic = false;
  for (auto word = words.begin(); word != words.end() && !word->starts_with('#'); ++word) {
    std::string_view rest = *word;
    rest.remove_prefix(std::min(rest.find_first_not_of("0123456789"), rest.size()));
    if (!in_arithmetic && rest.starts_with("<<") && !rest.starts_with("<<<")) {
      const bool strips_tabs = rest.starts_with("<<-");
      rest.remove_prefix(strips_tabs ? 3 : 2);
      if (rest.empty() && word + 1 != words.end()) rest = *++word;
      rest = rest.substr(0, rest.find_first_of("<>|;&)"));
      if (!rest.empty()) openings.push_back({std::string(rest), strips_tabs});
    }
    if (word->find("((") != std::string::npos) in_arithmetic = true;
    if (word->find("))") != std::string::npos) in_arithmetic = false;
  }
  return openings;
}

bool takes_documents(const Instruction& instruction) {
  const auto [first_word, rest] = cut_first_word(instruction.arguments);
  const bool is_trigger = instruction.keyword == Keyword::kOnbuild;
  const Keyword keyword = is_trigger ? parse_keyword(first_word) : instruction.keyword;
  return (keyword == Keyword::kRun || keyword == Keyword::kCopy || keyword == Keyword::kAdd) &&
         !parse_exec_form(is_trigger ? rest : instruction.arguments);
}

class DockerfileReader {
 public:
  DockerfileReader(std::string_view text, std::string_view file_name) : rest_(text), file_name_(file_name) {}

  Recipe read() {
    read_directives();
    while (!rest_.empty()) {
      if (is_blank_or_comment(next_line())) {
        take_line();
        continue;
      }
      const std::string where = place();
      with_context(where, [&] { read_instruction(where); });
    }
    if (recipe_.instructions.empty()) fail(ErrorCode::kDamaged, "{} has no instructions", file_name_);
    return std::move(recipe_);
  }

 private:
  [[nodiscard]] std::string place() const { return fmt::format("{} line {}", file_name_, line_number_); }

  [[nodiscard]] std::string_view next_line() const { return rest_.substr(0, rest_.find('\n')); }

  std::string_view take_line() {
    const std::string_view line = next_line();
    rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
    ++line_number_;
    return line;
  }

  void read_directives() {
    for (; !rest_.empty(); take_line()) {
      const std::string_view line = trim(next_line());
      const size_t equals = line.find('=');
      if (!line.starts_with('#') || equals == std::string_view::npos) return;
      const std::string key = to_lower(trim(line.substr(1, equals - 1)));
      const std::string_view value = trim(line.substr(equals + 1));
      if (value.empty()) return;
      if (key == "syntax" || key == "check") continue;
      if (key != "escape") return;
      if (value != "\\" && value != "`") fail(ErrorCode::kDamaged, "{}: escape is \\ or `", place());
      recipe_.escape = value.front();
    }
  }

  std::string read_continued_lines() {
    std::string joined;
    while (!rest_.empty()) {
      const std::string_view line = take_line();
      if (is_blank_or_comment(line)) continue;
      const size_t last = line.find_last_not_of(" \t");
      const bool continues = line[last] == recipe_.escape && (last == 0 || line[last - 1] != recipe_.escape);
      joined += continues ? line.substr(0, last) : line;
      if (!continues) break;
    }
    return joined;
  }

  void read_instruction(const std::string& where) {
    const std::string text = read_continued_lines();
    const auto [word, rest] = cut_first_word(text);
    if (word.empty()) return;
    check_limit(recipe_.instructions.size() + 1, kMaxInstructions, "instructions");
    Instruction instruction = Instruction::parse(parse_keyword(word), where, rest, recipe_.escape);
    if (takes_documents(instruction)) {
      const std::vector<Opening> openings = find_openings(instruction.arguments);
      check_limit(openings.size(), kMaxDocuments, "here-documents");
      for (const Opening& opening : openings) instruction.documents.push_back(read_document(opening));
    }
    recipe_.instructions.push_back(std::move(instruction));
  }

  HereDocument read_document(const Opening& opening) {
    HereDocument document{.name = opening.name,
                          .expands = opening.name.find_first_of("\"'") == std::string::npos};
    std::erase_if(document.name,
                  [](char letter) { return letter == '"' || letter == '\'' || letter == '\\'; });
    while (!rest_.empty()) {
      std::string_view line = take_line();
      if (opening.strips_tabs) line.remove_prefix(std::min(line.find_first_not_of('\t'), line.size()));
      if (line == document.name) return document;
      document.content.append(line) += '\n';
    }
    fail(ErrorCode::kDamaged, "no line that is just '{}' ends the here-document", document.name);
  }

  std::string_view rest_;
  const std::string_view file_name_;
  size_t line_number_ = 1;  // of the first line in `rest_`
  Recipe recipe_;
};

}  // namespace

Recipe parse_dockerfile(std::string_view bytes, std::string_view file_name) {
  const std::string text = decode_typed_text(bytes, file_name);
  check_line_ends(text, file_name);
  return DockerfileReader(text, file_name).read();
}

}  // namespace aenv::build
