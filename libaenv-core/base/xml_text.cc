#include "base/xml_text.h"

namespace aenv {
namespace {

std::string escape_markup(std::string_view text, std::string_view quote) {
  std::string escaped;
  for (const char letter : text) {
    switch (letter) {
      case '&':
        escaped += "&amp;";
        break;
      case '<':
        escaped += "&lt;";
        break;
      case '>':
        escaped += "&gt;";
        break;
      case '"':
        escaped += quote;
        break;
      default:
        escaped += letter;
    }
    // Apart from control characters, XML forbids only these two. They become U+FFFD.
    if (escaped.ends_with("\ufffe") || escaped.ends_with("\uffff")) escaped.back() = '\xbd';
  }
  return escaped;
}

}  // namespace

std::string escape_xml_text(std::string_view text) { return escape_markup(text, "\""); }

std::string escape_xml_attribute(std::string_view text) { return escape_markup(text, "&quot;"); }

}  // namespace aenv
