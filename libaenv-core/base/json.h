#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/codec.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/json_fwd.h"

namespace aenv {

// Text that is not JSON, or is nested absurdly deep, is kDamaged. `what` names the text in errors.
Json parse_json(std::string_view text, std::string_view what);
// Bytes that are not UTF-8 become U+FFFD. Use encode_bytes for text that must come back exactly.
std::string dump_json(const Json& json, int indent = -1);

// These convert any bytes, such as a path, to text that a JSON string can hold, and back: "%" and bytes
// outside ASCII become "%XX".
std::string encode_bytes(std::string_view bytes);
std::string decode_bytes(std::string_view encoded);

// Runs code that extracts fields from a JSON document, and turns a missing or mistyped field into kDamaged.
template <typename Decode>
decltype(auto) decoding(std::string_view what, Decode&& decode) {
  try {
    return with_context(what, decode);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail(ErrorCode::kDamaged, "{}: {}", what, message.substr(message.find("] ") + 2));
  }
}

// Returns the field's value, or nullopt if the field is absent or null.
template <typename T>
std::optional<T> optional_field(const Json& object, const char* key) {
  const auto field = object.find(key);
  if (field == object.end() || field->is_null()) return std::nullopt;
  return field->template get<T>();
}

void to_json(Json& json, const Digest& digest);
void from_json(const Json& json, Digest& digest);

template <typename T>
concept Serializable = requires(Codec& codec, T& value) {
  serialize(codec, value);
};

}  // namespace aenv

// Lets a type with a `serialize` be part of a document that is built by hand.
template <aenv::Serializable T>
struct nlohmann::adl_serializer<T> {
  static void to_json(aenv::Json& json, const T& value) { aenv::Codec::write(json, aenv::ValueRef(value)); }
  static void from_json(const aenv::Json& json, T& value) { aenv::Codec::read(json, aenv::ValueRef(value)); }
};
