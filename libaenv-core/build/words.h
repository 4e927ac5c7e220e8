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
// Splits the text at white space. The words keep their quotes and escapes.
std::vector<std::string> split_words(std::string_view text, char escape);

// Replaces variables, and removes quotes and escapes.
std::string expand_word(std::string_view text, const Variables& variables, char escape, Budget& budget);
// Like expand_word, for the content of a here-document, where quotes are ordinary characters.
std::string expand_document(std::string_view text, const Variables& variables, Budget& budget);

// Removes one level of quotes and escapes from a flag's value. This happens before variables are expanded.
std::string unquote_flag(std::string_view text, char escape);
// The reverse of unquote_flag, for the escape character "\".
std::string quote_flag(std::string_view text);

// Quotes `text` as one word, for the escape character "\". Expanding that word replaces the variables in
// `text` and keeps its quotes as ordinary characters. A backslash is kept too, unless "$" or another
// backslash follows it.
std::string quote_word(std::string_view text);

}  // namespace aenv::build
