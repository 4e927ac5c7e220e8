#include "matrix/junit_import.h"

#include <expat.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "base/typed_text.h"
#include "matrix/log_text.h"
#include "matrix/value.h"

namespace aenv::matrix {
namespace {

constexpr size_t kMaxElementDepth = 64;
constexpr size_t kMaxAttributeBytes = 4 * kKiB;
constexpr size_t kMaxFailureTextBytes = 64 * kKiB;
constexpr size_t kMaxOutputTextBytes = 16 * kKiB;
constexpr double kMaxCaseSeconds = 1e9;
constexpr auto kDetailElements =
    std::to_array<std::string_view>({"failure", "error", "skipped", "system-out", "system-err",
                                     "rerunFailure", "rerunError", "flakyFailure", "flakyError"});

// Keeps both ends of a long text, since runners differ in which end has the assertion.
std::string shortened(std::string text, size_t limit_bytes) {
  if (text.size() <= limit_bytes) return text;
  const auto character_start = [&](size_t at) {
    for (int i = 0; i < 3 && (text[at] & 0xc0) == 0x80; ++i) --at;
    return at;
  };
  const size_t begin = character_start(limit_bytes / 2);
  const size_t end = character_start(text.size() - limit_bytes / 2);
  return fmt::format("{} [{} bytes left out] {}", text.substr(0, begin), end - begin, text.substr(end));
}

// Surefire has written "1,234.5", and in some locales "0,5".
double parse_case_seconds(std::string text) {
  if (text.find('.') == std::string::npos) std::ranges::replace(text, ',', '.');
  std::erase(text, ',');
  const double seconds = number_in(text);
  return seconds > 0 && seconds < kMaxCaseSeconds ? seconds : 0;
}

// Some runners copy a test's output into the XML with its colours and control characters, which XML forbids.
std::string without_forbidden_characters(std::string_view bytes) {
  std::string text = without_terminal_controls(decode_typed_text(bytes, "it"));
  const auto is_forbidden = [](unsigned char letter) {
    return letter < ' ' && letter != '\t' && letter != '\n';
  };
  std::ranges::replace_if(text, is_forbidden, '?');
  return text;
}

class JunitImporter {
 public:
  JunitImporter(const SecretMask& mask, uint64_t budget_bytes) : mask_(mask), budget_bytes_(budget_bytes) {}

  void open(std::string_view name, const char** attributes) {
    const Element parent = open_.empty() ? Element::kDocument : open_.back();
    if (open_.size() == kMaxElementDepth)
      fail(ErrorCode::kDamaged, "it nests more than {} deep", kMaxElementDepth);
    const bool holds_cases = parent == Element::kDocument || parent == Element::kSuite;
    if (holds_cases && (name == "testsuite" || name == "testsuites")) {
      open_suites_.push_back(suites_.size());
      suites_.push_back({.name = attribute(attributes, "name")});
      charge(sizeof(TestSuite));
      open_.push_back(Element::kSuite);
    } else if (parent == Element::kDocument) {
      fail(ErrorCode::kDamaged, "it is not a JUnit report, since it begins with <{:.60}>", mask_.hide(name));
    } else if (holds_cases && name == "testcase") {
      open_case(attributes);
    } else if ((holds_cases || parent == Element::kCase) && std::ranges::count(kDetailElements, name) != 0) {
      detail_ = {std::string(name), attribute(attributes, "message"), attribute(attributes, "type")};
      open_.push_back(Element::kDetail);
    } else {
      const bool in_detail = parent == Element::kDetail || parent == Element::kWithinDetail;
      open_.push_back(in_detail ? Element::kWithinDetail : Element::kIgnored);
    }
  }

  void add_text(std::string_view text) {
    if (open_.back() == Element::kDetail || open_.back() == Element::kWithinDetail) detail_.text += text;
  }

  void close() {
    const Element element = open_.back();
    open_.pop_back();
    if (element == Element::kSuite) open_suites_.pop_back();
    if (element == Element::kDetail) close_detail();
    if (element == Element::kCase && was_not_run_ && verdict_is_open())
      suite().cases.back().details.push_back({"skipped"});
  }

  std::vector<TestSuite> take_suites() {
    std::erase_if(suites_, [](const TestSuite& suite) { return suite.cases.empty(); });
    return std::move(suites_);
  }

  [[nodiscard]] uint64_t budget_bytes() const { return budget_bytes_; }

 private:
  enum class Element { kDocument, kSuite, kCase, kDetail, kWithinDetail, kIgnored };

  TestSuite& suite() { return suites_[open_suites_.back()]; }

  bool verdict_is_open() {
    const TestCase& test = suite().cases.back();
    return !test.has("failure") && !test.has("error") && !test.has("skipped");
  }

  void charge(size_t bytes) {
    if (bytes > budget_bytes_) fail(ErrorCode::kDamaged, "the cell's test cases take too much memory");
    budget_bytes_ -= bytes;
  }

  // Masking comes first, because a secret that was cut would not be recognised.
  std::string keep(std::string_view text, size_t limit_bytes) {
    std::string kept = shortened(mask_.hide(text), limit_bytes);
    charge(kept.size());
    return kept;
  }

  std::string attribute(const char** attributes, std::string_view name) {
    for (; *attributes != nullptr; attributes += 2) {
      if (attributes[0] == name) return keep(attributes[1], kMaxAttributeBytes);
    }
    return {};
  }

  void add_case(TestCase test) {
    // The report repeats the suite's name for a case that has no class.
    charge(sizeof test + (test.classname.empty() ? suite().name.size() : 0));
    suite().cases.push_back(std::move(test));
  }

  void open_case(const char** attributes) {
    add_case({attribute(attributes, "name"), attribute(attributes, "classname"),
              parse_case_seconds(attribute(attributes, "time"))});
    // This is how GoogleTest and CTest mark a disabled test.
    const std::string status = attribute(attributes, "status");
    was_not_run_ = status == "notrun" || status == "disabled" || status == "skipped";
    open_.push_back(Element::kCase);
  }

  void close_detail() {
    const bool is_output = detail_.element.starts_with("system-");
    if (trim(detail_.text).empty()) detail_.text.clear();
    if (is_output && detail_.text.empty()) return;
    detail_.text = keep(detail_.text, is_output ? kMaxOutputTextBytes : kMaxFailureTextBytes);
    charge(sizeof detail_);
    if (open_.back() == Element::kSuite) {
      if (is_output) return suite().output.push_back(std::move(detail_));
      // The suite failed as a whole, and the schema has a place for that only in a case.
      add_case({.name = "(suite)"});
    }
    suite().cases.back().details.push_back(std::move(detail_));
  }

  const SecretMask& mask_;
  uint64_t budget_bytes_;
  std::vector<TestSuite> suites_;
  std::vector<Element> open_;
  std::vector<size_t> open_suites_;  // indexes of `suites_`
  TestDetail detail_;
  bool was_not_run_ = false;
};

// Expat is written in C, so an exception must not pass through it.
struct ExpatContext {
  XML_Parser parser;
  JunitImporter& importer;
  std::exception_ptr failure;

  template <typename Work>
  static void handle(void* data, Work&& work) noexcept {
    auto& context = *static_cast<ExpatContext*>(data);
    try {
      if (!context.failure) work(context.importer);
    } catch (...) {
      context.failure = std::current_exception();
      XML_StopParser(context.parser, XML_FALSE);
    }
  }
};

}  // namespace

bool TestCase::has(std::string_view element) const {
  return std::ranges::find(details, element, &TestDetail::element) != details.end();
}

std::vector<TestSuite> import_junit(std::string_view bytes, const SecretMask& mask, uint64_t& budget_bytes) {
  const std::string text = without_forbidden_characters(bytes);
  const std::string_view xml = trim(text);
  // A file that began with a byte order mark is now UTF-8, whatever it declares.
  const bool had_mark = !bytes.empty() && static_cast<unsigned char>(bytes.front()) >= 0x80;
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(
      XML_ParserCreate(had_mark ? "UTF-8" : nullptr), XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  JunitImporter importer(mask, budget_bytes);
  ExpatContext context{parser.get(), importer};
  XML_SetUserData(parser.get(), &context);
  XML_SetStartElementHandler(parser.get(), [](void* data, const char* name, const char** attributes) {
    ExpatContext::handle(data, [&](JunitImporter& target) { target.open(name, attributes); });
  });
  XML_SetCharacterDataHandler(parser.get(), [](void* data, const char* chunk, int size) {
    ExpatContext::handle(data, [&](JunitImporter& target) {
      target.add_text({chunk, static_cast<size_t>(size)});
    });
  });
  XML_SetEndElementHandler(parser.get(), [](void* data, const char* /*name*/) {
    ExpatContext::handle(data, [](JunitImporter& target) { target.close(); });
  });
  // Entities and default attributes could make a small file stand for a huge one.
  XML_SetStartDoctypeDeclHandler(parser.get(),
                                 [](void* data, const char*, const char*, const char*, int has_subset) {
                                   ExpatContext::handle(data, [&](JunitImporter& /*target*/) {
                                     if (has_subset != 0)
                                       fail(ErrorCode::kDamaged, "it defines a document type");
                                   });
                                 });
  const XML_Status status = XML_Parse(parser.get(), xml.data(), static_cast<int>(xml.size()), XML_TRUE);
  if (context.failure) std::rethrow_exception(context.failure);
  if (status != XML_STATUS_OK) {
    // The newest Expat prefers a function that the others lack, for files with billions of lines.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    const auto line = XML_GetCurrentLineNumber(parser.get());
#pragma GCC diagnostic pop
    fail(ErrorCode::kDamaged, "it is not valid XML at line {}: {}", line,
         XML_ErrorString(XML_GetErrorCode(parser.get())));
  }
  budget_bytes = importer.budget_bytes();
  return importer.take_suites();
}

}  // namespace aenv::matrix
