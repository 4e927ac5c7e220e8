#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace aenv::http {

// A JSON object that a client sent. Null counts as absent, and a value of the wrong kind is kUsage, with a
// message that names its field.
class JsonFields {
 public:
  // Empty text is parsed as an empty object.
  static JsonFields parse(std::string_view text);

  [[nodiscard]] bool has(const char* key) const { return find(key) != nullptr; }
  // A string that holds a NUL character is refused.
  [[nodiscard]] std::optional<std::string> text(const char* key) const;
  [[nodiscard]] std::string required_text(const char* key) const;
  [[nodiscard]] std::optional<bool> flag(const char* key) const;
  [[nodiscard]] std::optional<uint64_t> number(const char* key, uint64_t min, uint64_t max) const;
  [[nodiscard]] bool is_number(const char* key) const;
  [[nodiscard]] bool is_list(const char* key) const;
  // The following return an empty list, map or object for a field that is absent.
  [[nodiscard]] std::vector<std::string> texts(const char* key) const;
  [[nodiscard]] std::map<std::string, std::string> text_map(const char* key) const;
  // A map whose keys can name environment variables.
  [[nodiscard]] std::map<std::string, std::string> variables(const char* key) const;
  [[nodiscard]] JsonFields object(const char* key) const;
  [[nodiscard]] std::vector<JsonFields> objects(const char* key) const;

  // Throws kUsage unless each of these fields is absent or empty, so that a request is never carried out in
  // part.
  void refuse_unsupported(std::initializer_list<const char*> keys) const;
  // Throws kUsage if a flag that we support only as true is false.
  void refuse_false(const char* key, std::string_view why) const;

 private:
  JsonFields(std::shared_ptr<const Json> object, std::string prefix)
      : object_(std::move(object)), prefix_(std::move(prefix)) {}
  [[nodiscard]] const Json* find(const char* key) const;
  [[nodiscard]] std::string text_of(const Json& value, const char* key, std::string_view kind) const;
  [[noreturn]] void expect(const char* key, std::string_view kind) const;

  std::shared_ptr<const Json> object_;
  std::string prefix_;
};

}  // namespace aenv::http
