#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "build/limits.h"

// Quotes, escapes and variables in the arguments of instructions. Whatever is malformed is kDamaged.
namespace aenv::build {

using Variables = std::map<std::string, std::string, std::less<>>;

// How long the first word is. White space ends it, unless quoted or escaped.
size_t first_word_length(std::string_view text, char escape);
// The words keep their quotes and escapes.
std::vector<std::string> split_words(std::string_view text, char escape);

// Replaces variables, and removes quotes and escapes.
std::string expand_word(std::string_view text, const Variables& variables, char escape, Budget& budget);
// Like expand_word, for the content of a here-document, where quotes are ordinary characters.
std::string expand_document(std::string_view text, const Variables& variables, Budget& budget);

// The value of a flag loses one level of quotes and escapes as it is read, before any variable is replaced.
std::string unquote_flag(std::string_view text, char escape);
// The reverse of unquote_flag, for the escape character "\".
std::string quote_flag(std::string_view text);

// A word, for the escape character "\", that expands to `text` with its variables replaced. Quotes in `text`
// are ordinary characters, and so is a backslash unless "$" or another comes after it.
std::string quote_word(std::string_view text);

}  // namespace aenv::build
