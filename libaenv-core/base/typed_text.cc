#include "base/typed_text.h"

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>

#include "base/bytes.h"
#include "base/error.h"

namespace aenv {
namespace {

// This does not use iconv, because iconv loads a conversion module that may be missing where aenv is
// installed from the relocatable archive.
std::string from_utf16(std::string_view bytes, std::string_view what) try {
  namespace conv = boost::locale::conv;
  if (bytes.size() % 2 != 0) throw conv::conversion_error();
  const auto load = bytes[0] == '\xff' ? load_le<uint16_t> : load_be<uint16_t>;
  std::u16string units;
  for (size_t at = 0; at < bytes.size(); at += 2) units += static_cast<char16_t>(load(&as_bytes(bytes)[at]));
  return conv::utf_to_utf<char>(units, conv::stop);
} catch (const boost::locale::conv::conversion_error&) {
  fail(ErrorCode::kDamaged, "{}: broken UTF-16; save it as UTF-8", what);
}

}  // namespace

std::string decode_typed_text(std::string_view bytes, std::string_view what) {
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  const std::string utf8 = is_utf16 ? from_utf16(bytes, what) : std::string(bytes);
  std::string text;
  for (size_t i = utf8.starts_with("\ufeff") ? 3 : 0; i < utf8.size(); ++i) {
    if (utf8[i] == '\0') {
      fail(ErrorCode::kDamaged, "{} line {}: holds a NUL byte, so it is not text; save it as UTF-8", what,
           std::ranges::count(text, '\n') + 1);
    }
    if (utf8.compare(i, 2, "\r\n") != 0) text += utf8[i];
  }
  return text;
}

}  // namespace aenv
