#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/secret_mask.h"

// Reads the JUnit XML that a test runner wrote in a guest, which is untrusted. Runners differ in the
// attributes and elements that they add, and only those that junit-10.xsd allows are kept.
namespace aenv::matrix {

struct TestDetail {
  std::string element;  // failure, error, skipped, system-out, system-err, or one of Surefire's for reruns
  std::string message;
  std::string type;
  std::string text;
};

struct TestCase {
  std::string name;
  std::string classname;
  double seconds = 0;
  std::vector<TestDetail> details;

  [[nodiscard]] bool has(std::string_view element) const;
};

struct TestSuite {
  std::string name;
  std::vector<TestCase> cases;
  std::vector<TestDetail> output;  // system-out and system-err
};

// Returns the suites that have test cases, with nested suites side by side. Secrets are masked, and long
// texts are shortened. The memory that the result takes is subtracted from `budget_bytes`. Throws kDamaged if
// the file is not such a report, or if the budget is too small.
std::vector<TestSuite> import_junit(std::string_view bytes, const SecretMask& mask, uint64_t& budget_bytes);

}  // namespace aenv::matrix
