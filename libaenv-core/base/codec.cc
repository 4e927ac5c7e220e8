#include "base/codec.h"

#include <algorithm>

#include "base/json.h"
#include "base/text.h"

namespace aenv {

void Codec::reject(std::string_view expected) { fail(ErrorCode::kDamaged, "it must be {}", expected); }

void Codec::write(Json& json, ValueRef value) {
  Codec codec(json, false, false);
  value.apply(codec);
}

// The const_cast is safe, because a codec that reads never changes its JSON.
void Codec::read(const Json& json, ValueRef value) {
  Codec codec(const_cast<Json&>(json), true, false);
  value.apply(codec);
}

bool Codec::is_null() const { return json_.is_null(); }

void Codec::descend(Json& child, std::string_view name, ValueRef value) const {
  Codec codec(child, is_reading_, escapes_bytes_);
  try {
    value.apply(codec);
  } catch (Error& error) {
    if (!name.empty()) error.add_context(printable(name));
    throw;
  }
}

void Codec::make_object() {
  if (json_.is_null()) json_ = Json::object();
}

void Codec::field(const char* key, ValueRef value, bool is_required) {
  if (!is_reading_) return descend(json_[key], key, value);
  if (!json_.is_object()) reject("an object");
  const auto found = json_.find(key);
  if (found != json_.end() && !found->is_null()) return descend(*found, key, value);
  if (is_required) fail(ErrorCode::kDamaged, "{} is missing", key);
}

void Codec::format(const char* key, uint64_t ours) {
  uint64_t format = ours;
  required(key, format);
  if (format > ours)
    fail(ErrorCode::kFailed, "format {} is newer than this aenv knows; upgrade aenv", format);
}

void Codec::visit(bool& value) {
  if (!is_reading_) return void(json_ = value);
  if (!json_.is_boolean()) reject("true or false");
  value = json_.get<bool>();
}

void Codec::visit(double& value) {
  if (!is_reading_) return void(json_ = value);
  if (!json_.is_number()) reject("a number");
  value = json_.get<double>();
}

void Codec::visit(std::string& value) {
  if (!is_reading_) return void(json_ = escapes_bytes_ ? encode_bytes(value) : value);
  if (!json_.is_string()) reject("a string");
  const auto& text = json_.get_ref<const std::string&>();
  value = escapes_bytes_ ? decode_bytes(text) : text;
}

void Codec::visit(Path& value) {
  Codec(json_, is_reading_, true)
      .as_text(
          value, [](const Path& path) { return path.native(); },
          [](const std::string& text) { return Path(text); });
}

void Codec::visit(Digest& value) {
  as_text(
      value, [](const Digest& digest) { return digest.to_string(); }, Digest::parse);
}

// The upper bound keeps sums of durations, and of a duration and a clock's time, from overflowing.
void Codec::visit(Milliseconds& value) {
  constexpr int64_t kMaxCount = Milliseconds(std::chrono::years(200)).count();
  store(value, signed_number(value.count(), 0, kMaxCount));
}

void Codec::visit(Json& value) { is_reading_ ? value = json_ : json_ = value; }

size_t Codec::word(size_t index, std::span<const std::string_view> words) {
  std::string text(is_reading_ ? "" : words[index]);
  visit(text);
  const auto found = std::ranges::find(words, text);
  if (found == words.end()) reject("one of " + join({words.begin(), words.end()}, ", "));
  return static_cast<size_t>(found - words.begin());
}

uint64_t Codec::unsigned_number(uint64_t value, uint64_t max) {
  if (!is_reading_) json_ = value;
  // The JSON library stores a number from a signed C++ type as signed, even if it is not negative.
  const bool is_whole =
      json_.is_number_unsigned() || (json_.is_number_integer() && json_.get<int64_t>() >= 0);
  if (!is_whole || json_.get<uint64_t>() > max) reject(fmt::format("a whole number from 0 to {}", max));
  return json_.get<uint64_t>();
}

int64_t Codec::signed_number(int64_t value, int64_t min, int64_t max) {
  if (!is_reading_) {
    json_ = value;
    return value;
  }
  const bool fits = json_.is_number_unsigned() ? json_.get<uint64_t>() <= static_cast<uint64_t>(max)
                                               : json_.is_number_integer() && json_.get<int64_t>() >= min &&
                                                     json_.get<int64_t>() <= max;
  if (!fits) reject(fmt::format("a whole number from {} to {}", min, max));
  return json_.get<int64_t>();
}

size_t Codec::array(size_t count) {
  if (!is_reading_) json_ = Json::array_t(count);
  if (!json_.is_array()) reject("a list");
  return json_.size();
}

void Codec::item(size_t index, ValueRef value) { descend(json_[index], {}, value); }

std::vector<std::string> Codec::object() {
  if (!is_reading_) json_ = Json::object();
  if (!json_.is_object()) reject("an object");
  std::vector<std::string> keys;
  for (const auto& [key, value] : json_.get_ref<const Json::object_t&>())
    keys.push_back(escapes_bytes_ ? decode_bytes(key) : key);
  return keys;
}

void Codec::entry(const std::string& key, ValueRef value) {
  const std::string written = escapes_bytes_ ? encode_bytes(key) : key;
  if (is_reading_ && !json_.contains(written)) reject("an object whose keys escape only what they must");
  descend(json_[written], key, value);
}

Document::Document() : json_(std::make_shared<Json>()) {}

Document::Document(Json json) : json_(std::make_shared<Json>(std::move(json))) {}

Document Document::parse(std::string_view text, std::string_view what) {
  return Document(parse_json(text, what));
}

void Document::read(ValueRef value, std::string_view what) const {
  decoding(what, [&] { Codec::read(*json_, value); });
}

Document Document::without(const char* key, std::string_view what) const {
  Document copy(*json_);
  decoding(what, [&] { copy.json_->erase(key); });
  return copy;
}

std::string Document::text(int indent) const { return dump_json(*json_, indent); }

void serialize(Codec& codec, Document& document) {
  // Copies of a document share their JSON, so read into a new one to leave the copies unchanged.
  if (codec.is_reading()) document = Document();
  codec.visit(*document.json_);
}

}  // namespace aenv
