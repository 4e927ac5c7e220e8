#pragma once

// JSON for our own structs, derived from one list of their fields:
//
//   void serialize(Codec& codec, Drive& drive) {
//     codec.required("mount_path", drive.mount_path);
//     codec.optional("read_only", drive.read_only);
//   }
//
// The same function writes and reads, so the two cannot disagree. Unlike base/json.h, this header does not
// include the JSON library, which takes seconds to compile.

#include <concepts>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/deadline.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/json_fwd.h"

namespace aenv {

class Codec;

// A borrowed value of any type that a Codec can write or read.
class ValueRef {
 public:
  template <typename T>
  explicit ValueRef(T& value);
  void apply(Codec& codec) const { apply_(codec, value_); }

 private:
  void* value_;
  void (*apply_)(Codec&, void*);
};

// Writes one JSON value, or reads one. Reading throws kDamaged with the field's name, and ignores unknown
// fields, which a later release may have added.
class Codec {
 public:
  [[nodiscard]] bool is_reading() const { return is_reading_; }

  // The fields of an object. When reading, null counts as absent, and an absent field keeps its value.

  // The field is always written, and must be present when reading.
  template <typename T>
  void required(const char* key, T&& value) {
    field(key, ValueRef(value), true);
  }
  // The field is always written, but may be absent when reading.
  template <typename T>
  void defaulted(const char* key, T&& value) {
    field(key, ValueRef(value), false);
  }
  // The field is not written if it is empty, zero or false, and may be absent when reading.
  template <typename T>
  void optional(const char* key, T& value) {
    is_reading_ || !is_empty(value) ? defaulted(key, value) : make_object();
  }
  // A field that holds the format's version. Reading a version higher than `ours` is kFailed, with the advice
  // to upgrade.
  void format(const char* key, uint64_t ours);

  // JSON strings must be UTF-8. After this call, every string in this value, however deeply nested, may hold
  // any bytes: "%" and bytes outside ASCII are written as "%XX". A Path is always escaped in that way.
  void allow_any_bytes() { escapes_bytes_ = true; }

  // The next two methods are for a `serialize` whose type is not a JSON object.

  // The value is a string. The errors of `parse` are passed on.
  template <typename T, typename Print, typename Parse>
  void as_text(T& value, Print&& print, Parse&& parse) {
    std::string text = is_reading_ ? std::string() : std::string(print(value));
    visit(text);
    if (is_reading_) value = parse(text);
  }
  // The value is one of these words, which are in the order of the enumerators.
  template <typename Enum>
  void as_word(Enum& value, std::span<const std::string_view> words) {
    store(value, word(static_cast<size_t>(value), words));
  }

  void visit(bool& value);
  void visit(double& value);
  void visit(std::string& value);
  void visit(Path& value);
  void visit(Digest& value);
  void visit(Milliseconds& value);
  void visit(Json& value);
  template <std::unsigned_integral T>
  void visit(T& value) {
    store(value, unsigned_number(value, std::numeric_limits<T>::max()));
  }
  template <std::signed_integral T>
  void visit(T& value) {
    store(value, signed_number(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  }
  template <typename T>
  void visit(std::optional<T>& value) {
    if (is_reading_ && !is_null()) value.emplace();
    if (value) visit(*value);
  }
  template <typename T>
  void visit(std::vector<T>& items) {
    const size_t count = array(items.size());
    if (is_reading_) items = std::vector<T>(count);
    for (size_t i = 0; i < count; ++i) item(i, ValueRef(items[i]));
  }
  template <typename T>
  void visit(std::set<T>& items) {
    std::vector<T> list(items.begin(), items.end());
    visit(list);
    if (is_reading_) items = {list.begin(), list.end()};
  }
  template <typename First, typename Second>
  void visit(std::pair<First, Second>& pair) {
    if (array(2) != 2) reject("a list of two");
    item(0, ValueRef(pair.first));
    item(1, ValueRef(pair.second));
  }
  template <typename T, typename Less>
  void visit(std::map<std::string, T, Less>& items) {
    if (is_reading_) items.clear();
    for (const std::string& key : object()) items[key];
    for (auto& [key, value] : items) entry(key, ValueRef(value));
  }
  template <typename T>
  requires std::is_class_v<T> || std::is_enum_v<T>
  void visit(T& value) { serialize(*this, value); }

  // Throws kDamaged, saying that the value must be `expected`.
  [[noreturn]] static void reject(std::string_view expected);

  static void write(Json& json, ValueRef value);
  static void read(const Json& json, ValueRef value);

 private:
  Codec(Json& json, bool is_reading, bool escapes_bytes)
      : json_(json), is_reading_(is_reading), escapes_bytes_(escapes_bytes) {}

  template <typename T>
  static bool is_empty(const T& value) {
    if constexpr (requires { value.has_value(); }) {
      return !value.has_value();
    } else if constexpr (requires { value.empty(); }) {
      return value.empty();
    } else {
      return value == T();
    }
  }
  // Assigns to `value` only when reading, because a value that is being written may be const, or shared with
  // other threads.
  template <typename T, typename Wide>
  void store(T& value, Wide wide) const {
    if (is_reading_) value = static_cast<T>(wide);
  }

  [[nodiscard]] bool is_null() const;
  void descend(Json& child, std::string_view name, ValueRef value) const;
  void make_object();
  void field(const char* key, ValueRef value, bool is_required);
  size_t word(size_t index, std::span<const std::string_view> words);
  uint64_t unsigned_number(uint64_t value, uint64_t max);
  int64_t signed_number(int64_t value, int64_t min, int64_t max);
  // When writing, makes a list of `count` items to be filled in. Returns the list's length.
  size_t array(size_t count);
  void item(size_t index, ValueRef value);
  // When writing, makes an empty object and returns no keys. When reading, returns the object's keys.
  std::vector<std::string> object();
  void entry(const std::string& key, ValueRef value);

  Json& json_;
  const bool is_reading_;
  bool escapes_bytes_;
};

template <typename T>
ValueRef::ValueRef(T& value)
    : value_(const_cast<std::remove_const_t<T>*>(&value)),
      apply_([](Codec& codec, void* erased) { codec.visit(*static_cast<std::remove_const_t<T>*>(erased)); }) {
}

// A JSON value, for code that only converts it from and to structs. It starts as null.
class Document {
 public:
  Document();
  explicit Document(Json json);

  template <typename T>
  static Document of(const T& value) {
    Document document;
    Codec::write(*document.json_, ValueRef(value));
    return document;
  }
  // `what` names the document in errors, which are kDamaged.
  static Document parse(std::string_view text, std::string_view what);
  template <typename T>
  [[nodiscard]] T as(std::string_view what) const {
    T value{};
    read(ValueRef(value), what);
    return value;
  }

  // Like `as`, but reads into an existing value.
  void read(ValueRef value, std::string_view what) const;
  // A copy of this object that lacks one field.
  [[nodiscard]] Document without(const char* key, std::string_view what) const;

  // The JSON text. It is on one line, unless `indent` gives a number of spaces.
  [[nodiscard]] std::string text(int indent = -1) const;
  [[nodiscard]] const Json& json() const { return *json_; }

 private:
  friend void serialize(Codec& codec, Document& document);

  std::shared_ptr<Json> json_;
};

template <typename T>
std::string to_json_text(const T& value, int indent = -1) {
  return Document::of(value).text(indent);
}

template <typename T>
T from_json_text(std::string_view text, std::string_view what) {
  return Document::parse(text, what).as<T>(what);
}

// A string field that may hold any bytes, in an object whose other strings do not: see
// Codec::allow_any_bytes.
template <typename T>
struct AnyBytes {
  T& value;
};
template <typename T>
AnyBytes(T&) -> AnyBytes<T>;

template <typename T>
void serialize(Codec& codec, AnyBytes<T>& bytes) {
  codec.allow_any_bytes();
  ValueRef(bytes.value).apply(codec);
}

}  // namespace aenv
