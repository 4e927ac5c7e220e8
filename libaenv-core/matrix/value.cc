#include "matrix/value.h"

#include <boost/locale/utf.hpp>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cwctype>

#include "base/json.h"
#include "base/text.h"

namespace aenv::matrix {
namespace {

constexpr size_t kMaxJsonNesting = 64;

// Builds a Value from the parser's events, which unlike its own tree have the spelling of each number.
class JsonValueBuilder final : public nlohmann::json_sax<Json> {
 public:
  Value take() { return std::move(open_.front().items.front()); }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add({Value::Kind::kBoolean, value ? "true" : "false"}); }
  bool number_integer(number_integer_t value) override { return add_number(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return add_number(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& text) override { return add_number(text); }
  bool string(string_t& text) override { return add({Value::Kind::kString, text}); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*count*/) override { return open(Value::Kind::kMap); }
  bool start_array(size_t /*count*/) override { return open(Value::Kind::kList); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& text) override {
    open_.back().keys.push_back({Value::Kind::kString, text});
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail(ErrorCode::kDamaged, "the text for fromJSON is not valid JSON at its byte {}", position);
  }

 private:
  bool add(Value value) {
    open_.back().items.push_back(std::move(value));
    return true;
  }

  bool add_number(std::string text) { return add({Value::Kind::kNumber, std::move(text)}); }

  bool open(Value::Kind kind) {
    if (open_.size() > kMaxJsonNesting)
      fail(ErrorCode::kDamaged, "the JSON is nested more than {} deep", kMaxJsonNesting);
    open_.push_back({kind});
    return true;
  }

  bool close() {
    Value done = std::move(open_.back());
    open_.pop_back();
    return add(std::move(done));
  }

  std::vector<Value> open_ = std::vector<Value>(1);  // the first holds the result
};

// `line_start` is empty for JSON on one line, and otherwise a line end with the value's own indentation.
void append_json(const Value& value, const std::string& line_start, std::string_view indent,
                 std::string& json) {
  if (value.is_scalar()) {
    json += value.kind == Value::Kind::kNull     ? "null"
            : value.kind == Value::Kind::kString ? dump_json(value.text)
                                                 : value.text;
    return;
  }
  const std::string item_start = line_start + std::string(indent);
  json += value.is_map() ? '{' : '[';
  for (size_t i = 0; i < value.items.size(); ++i) {
    json += (i == 0 ? "" : ",") + item_start;
    if (value.is_map()) json += dump_json(value.keys[i].text) + (indent.empty() ? ":" : ": ");
    append_json(value.items[i], item_start, indent, json);
  }
  if (!value.items.empty()) json += line_start;
  json += value.is_map() ? '}' : ']';
}

}  // namespace

const Value* Value::find(std::string_view key) const {
  const std::string wanted = fold_case(key);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (fold_case(keys[i].text) == wanted) return &items[i];
  }
  return nullptr;
}

std::string Value::to_json(std::string_view indent) const {
  std::string json;
  append_json(*this, indent.empty() ? "" : "\n", indent, json);
  return json;
}

Value Value::from_json(std::string_view text) {
  JsonValueBuilder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
}

std::string fold_case(std::string_view text) {
  using Utf8 = boost::locale::utf::utf_traits<char>;
  // A host that lacks this locale folds only ASCII.
  static const locale_t unicode = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  std::string folded;
  for (auto next = text.begin(); next != text.end();) {
    const auto start = next;
    const auto letter = Utf8::decode(next, text.end());
    if (letter >= 'a' && letter <= 'z') {
      folded += static_cast<char>(letter - 'a' + 'A');
    } else if (letter >= 0x80 && boost::locale::utf::is_valid_codepoint(letter) && unicode != nullptr) {
      Utf8::encode(::towupper_l(letter, unicode), std::back_inserter(folded));
    } else {
      folded.append(start, next);
    }
  }
  return folded;
}

double number_in(std::string_view text) {
  text = trim(text);
  if (text.empty()) return 0;
  if (text.starts_with("0x") || text.starts_with("0o")) {
    const auto number = parse_unsigned(text.substr(2), text[1] == 'x' ? 16 : 8);
    return number && *number <= UINT32_MAX ? static_cast<double>(static_cast<int32_t>(*number))
                                           : std::nan("");
  }
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const bool is_numeral = text.find_first_not_of("0123456789+-.eE") == std::string_view::npos;
  if (!is_numeral && text != "Infinity" && text != "-Infinity") return std::nan("");
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? number : std::nan("");
}

}  // namespace aenv::matrix
