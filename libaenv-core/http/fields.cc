#include "http/fields.h"

#include "base/json.h"
#include "base/text.h"

namespace aenv::http {

JsonFields JsonFields::parse(std::string_view text) {
  auto json = std::make_shared<Json>();
  try {
    if (!trim(text).empty()) *json = parse_json(text, "the request's JSON");
  } catch (const Error& error) {
    fail(ErrorCode::kUsage, "{}", error.what());
  }
  if (!json->is_object() && !json->is_null()) fail(ErrorCode::kUsage, "the request must be a JSON object");
  return {std::move(json), ""};
}

const Json* JsonFields::find(const char* key) const {
  if (!object_) return nullptr;
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void JsonFields::expect(const char* key, std::string_view kind) const {
  fail(ErrorCode::kUsage, "{}{} must be {}", prefix_, key, kind);
}

std::string JsonFields::text_of(const Json& value, const char* key, std::string_view kind) const {
  if (!value.is_string()) expect(key, kind);
  std::string text = value.get<std::string>();
  if (text.find('\0') != std::string::npos) expect(key, "free of NUL characters");
  return text;
}

std::optional<std::string> JsonFields::text(const char* key) const {
  const Json* value = find(key);
  return value != nullptr ? std::optional(text_of(*value, key, "a string")) : std::nullopt;
}

std::string JsonFields::required_text(const char* key) const {
  std::string value = text(key).value_or("");
  if (value.empty()) expect(key, "given");
  return value;
}

std::optional<bool> JsonFields::flag(const char* key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) expect(key, "true or false");
  return value->get<bool>();
}

std::optional<uint64_t> JsonFields::number(const char* key, uint64_t min, uint64_t max) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number_unsigned() || value->get<uint64_t>() < min || value->get<uint64_t>() > max)
    expect(key, fmt::format("a whole number from {} to {}", min, max));
  return value->get<uint64_t>();
}

bool JsonFields::is_number(const char* key) const { return has(key) && find(key)->is_number(); }

bool JsonFields::is_list(const char* key) const { return has(key) && find(key)->is_array(); }

std::vector<std::string> JsonFields::texts(const char* key) const {
  constexpr std::string_view kKind = "a list of strings";
  std::vector<std::string> texts;
  if (!has(key)) return texts;
  if (!is_list(key)) expect(key, kKind);
  for (const Json& item : *find(key)) texts.push_back(text_of(item, key, kKind));
  return texts;
}

std::map<std::string, std::string> JsonFields::text_map(const char* key) const {
  constexpr std::string_view kKind = "an object of strings";
  std::map<std::string, std::string> texts;
  if (!has(key)) return texts;
  if (!find(key)->is_object()) expect(key, kKind);
  for (const auto& [name, value] : find(key)->items())
    texts[text_of(name, key, kKind)] = text_of(value, key, kKind);
  return texts;
}

std::map<std::string, std::string> JsonFields::variables(const char* key) const {
  auto variables = text_map(key);
  for (const auto& [name, value] : variables) {
    if (name.empty() || name.find('=') != std::string::npos)
      fail(ErrorCode::kUsage, "{}{}: '{}' cannot name a variable", prefix_, key, name);
  }
  return variables;
}

JsonFields JsonFields::object(const char* key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) expect(key, "an object");
  return {{object_, value}, prefix_ + key + "."};
}

std::vector<JsonFields> JsonFields::objects(const char* key) const {
  constexpr std::string_view kKind = "a list of objects";
  std::vector<JsonFields> objects;
  if (!has(key)) return objects;
  if (!is_list(key)) expect(key, kKind);
  for (const Json& item : *find(key)) {
    if (!item.is_object()) expect(key, kKind);
    objects.push_back({{object_, &item}, fmt::format("{}{}[{}].", prefix_, key, objects.size())});
  }
  return objects;
}

void JsonFields::refuse_unsupported(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    const Json* value = find(key);
    if (value != nullptr && !value->empty() && *value != "")
      fail(ErrorCode::kUsage, "{}{} is not supported by this server", prefix_, key);
  }
}

void JsonFields::refuse_false(const char* key, std::string_view why) const {
  if (flag(key) == false)
    fail(ErrorCode::kUsage, "{}{}: false is not supported by this server: {}", prefix_, key, why);
}

}  // namespace aenv::http
