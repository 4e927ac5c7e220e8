#include "base/secret_forms.h"

#include <algorithm>
#include <bit>
#include <cctype>

#include "base/base64.h"
#include "base/error.h"
#include "base/text.h"
#include "base/typed_text.h"

namespace aenv {
namespace {

using Forms = std::vector<std::string>;

// All the forms of a value take up to forty times its size, and a small guest's agent has to hold them.
constexpr size_t kMaxFullyEncodedBytes = 128 * kKiB;

std::string replacing(std::string_view text, char letter, std::string_view replacement) {
  std::string result;
  for (const char byte : text) byte == letter ? result += replacement : result += byte;
  return result;
}

// Writes each character beyond ASCII as JSON's "\uXXXX", which is Python's default.
std::string with_unicode_escapes(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at]);
    const auto length = static_cast<size_t>(std::countl_one(lead));
    if (length < 2 || length > 4 || at + length > text.size()) {
      result += text[at++];
      continue;
    }
    uint32_t code = lead & (0x7fU >> length);
    for (const char byte : text.substr(at + 1, length - 1))
      code = code << 6 | (static_cast<uint8_t>(byte) & 0x3fU);
    result += code < 0x10000
                  ? fmt::format("\\u{:04x}", code)
                  : fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    at += length;
  }
  return result;
}

void add_json_forms(std::string_view text, Forms& forms) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t", kEscapeLetters = "\"\\bfnrt";
  std::string json;
  for (const char byte : text) {
    if (const size_t at = kEscaped.find(byte); at != std::string_view::npos) {
      json += {'\\', kEscapeLetters[at]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
  const std::string ascii = with_unicode_escapes(json);
  // PHP also escapes slashes, and Go the characters of HTML.
  forms.insert(forms.end(),
               {json, ascii, replacing(ascii, '/', "\\/"),
                replacing(replacing(replacing(json, '&', "\\u0026"), '<', "\\u003c"), '>', "\\u003e")});
}

void add_url_forms(std::string_view text, Forms& forms) {
  const auto encode = [&](std::string_view kept, bool lower_case) {
    std::string url;
    for (const char letter : text) {
      const auto byte = static_cast<unsigned char>(letter);
      if (std::isalnum(byte) != 0 || kept.find(letter) != std::string_view::npos) {
        url += letter;
      } else {
        url += lower_case ? fmt::format("%{:02x}", byte) : fmt::format("%{:02X}", byte);
      }
    }
    return url;
  };
  // These are RFC 3986 in either case, a path, JavaScript's encodeURIComponent, and a form's field.
  forms.insert(forms.end(), {encode("-._~", false), encode("-._~", true), encode("-._~/", false),
                             encode("-._~!*'()", false), replacing(encode("-._~ ", false), ' ', "+")});
}

void add_xml_forms(std::string_view text, Forms& forms) {
  const std::string element = replacing(replacing(replacing(text, '&', "&amp;"), '<', "&lt;"), '>', "&gt;");
  const std::string attribute = replacing(element, '"', "&quot;");
  forms.insert(forms.end(), {element, attribute, replacing(replacing(element, '"', "&#34;"), '\'', "&#39;")});
  for (const std::string_view apostrophe : {"&apos;", "&#39;", "&#x27;"})
    forms.push_back(replacing(attribute, '\'', apostrophe));
}

void add_escaped_forms(std::string_view text, Forms& forms) {
  const size_t first = forms.size();
  forms.emplace_back(text);
  add_json_forms(text, forms);
  add_url_forms(text, forms);
  add_xml_forms(text, forms);
  // These are how a shell's trace, a command line in double quotes, and SQL or YAML quote a word.
  forms.insert(forms.end(),
               {replacing(text, '\'', "'\\''"), replacing(text, '"', "\\\""), replacing(text, '\'', "''")});
  forms.erase(std::remove(forms.begin() + static_cast<ptrdiff_t>(first) + 1, forms.end(), text), forms.end());
}

// Base64 encodes three bytes at a time, so a text within a longer one, as in "USER:PASSWORD", has three
// forms. The letters at its ends also depend on its neighbours, and are left out.
void add_base64_forms(std::string_view text, Forms& forms) {
  for (size_t before = 0; before < 3; ++before) {
    const std::string encoded = to_base64(std::string(before, '\0').append(text));
    const size_t begin = (before * 8 + 5) / 6;
    const size_t end = std::max(begin, (before + text.size()) * 8 / 6);
    const std::string inner = encoded.substr(begin, end - begin);
    forms.insert(forms.end(),
                 {inner, replacing(replacing(inner, '+', "-"), '/', "_"), encoded.substr(begin)});
  }
}

// base64(1) breaks its lines after 76 letters, and OpenSSL after 64.
void add_base64_lines(std::string_view bytes, Forms& forms) {
  const std::string encoded = to_base64(bytes);
  for (const size_t width : {size_t{64}, size_t{76}}) {
    for (size_t at = 0; at < encoded.size(); at += width) forms.push_back(encoded.substr(at, width));
  }
}

using AddForms = void (*)(std::string_view text, Forms& forms);

void add_as_it_is(std::string_view text, Forms& forms) { forms.emplace_back(text); }

void add_lines(std::string_view text, AddForms add, Forms& forms) {
  bool has_short_line = false;
  for (const std::string_view untrimmed : split(text, '\n')) {
    const std::string_view line = trim(untrimmed);
    if (line.size() >= kMinSecretBytes) {
      add(line, forms);
    } else if (!line.empty()) {
      has_short_line = true;
    }
  }
  // A short line is recognised only together with the others. A terminal puts a return before each newline.
  if (has_short_line) {
    add(text, forms);
    forms.push_back(replacing(text, '\n', "\r\n"));
  }
}

void add_text_forms(std::string_view text, Forms& forms) {
  if (text.size() < kMinSecretBytes) return;
  add_base64_forms(text, forms);
  add_base64_lines(text, forms);
  add_base64_lines(std::string(text) + '\n', forms);
  // No program escapes binary data as text.
  add_lines(text, text.find('\0') == std::string_view::npos ? add_escaped_forms : add_as_it_is, forms);
}

Forms forms_of_secret(std::string_view value, bool is_large) {
  Forms forms;
  const std::string_view text = trim_secret(value);
  if (text.size() < kMinSecretBytes) return forms;
  add_base64_lines(value, forms);
  if (is_large) {
    add_lines(text, add_as_it_is, forms);
    return forms;
  }
  add_text_forms(text, forms);
  if (text.starts_with('"') && text.ends_with('"')) add_text_forms(text.substr(1, text.size() - 2), forms);
  if (value.starts_with("\xff\xfe") || value.starts_with("\xfe\xff")) {
    try {
      add_text_forms(trim(decode_typed_text(value, "a secret")), forms);
    } catch (const Error&) {
      // The value is binary data that only begins like UTF-16.
    }
  }
  return forms;
}

}  // namespace

std::vector<std::string> pieces_of_secrets(std::vector<std::string_view> values) {
  std::ranges::sort(values, {}, &std::string_view::size);
  std::vector<std::string> pieces;
  size_t total_bytes = 0;
  for (const std::string_view value : values) {
    total_bytes += value.size();
    for (std::string& form : forms_of_secret(value, total_bytes > kMaxFullyEncodedBytes)) {
      if (form.size() < kMinSecretBytes) continue;
      const size_t last = form.size() - std::min(form.size(), kSecretPieceBytes);
      for (size_t at = 0; at < last; at += kSecretPieceBytes)
        pieces.push_back(form.substr(at, kSecretPieceBytes));
      pieces.push_back(last == 0 ? std::move(form) : form.substr(last));
    }
  }
  return pieces;
}

}  // namespace aenv
