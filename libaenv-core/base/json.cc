#include "base/json.h"

#include "base/text.h"

namespace aenv {

Json parse_json(std::string_view text, std::string_view what) {
  // Copying and printing a document are recursive and could overflow the stack, so the depth is checked
  // before parsing.
  constexpr int kMaxDepth = 100;
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == ']' || text[i] == '}') {
      --depth;
    } else if ((text[i] == '[' || text[i] == '{') && ++depth > kMaxDepth) {
      fail(ErrorCode::kDamaged, "{}: JSON nested more than {} deep", what, kMaxDepth);
    }
  }
  return decoding(what, [&] { return Json::parse(text.begin(), text.end()); });
}

std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string encode_bytes(std::string_view bytes) {
  return percent_encode(bytes, [](unsigned char byte) { return byte < 0x80; });
}

std::string decode_bytes(std::string_view encoded) { return percent_decode(encoded); }

void to_json(Json& json, const Digest& digest) { json = digest.to_string(); }
void from_json(const Json& json, Digest& digest) { digest = Digest::parse(json.get<std::string>()); }

}  // namespace aenv
