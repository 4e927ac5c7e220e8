#include <gtest/gtest.h>

#include "build/step_output.h"

namespace aenv::build {
namespace {

struct JoinedOutput : Observer {
  void output(std::string_view line) override {
    text += line;
    longest_bytes = std::max(longest_bytes, line.size());
  }
  std::string text;
  size_t longest_bytes = 0;
};

TEST(StepOutput, HidesASecretWhereverALongLineIsSplit) {
  for (const size_t secret_bytes : {12U, 5000U}) {
    std::string value = "token-";
    while (value.size() < secret_bytes) value += std::to_string(value.size());
    const Secrets secrets{{"long", {value + "\n"}}, {"prefix", {value.substr(0, 8)}}};
    for (size_t before = 4070; before < 4120; ++before) {
      JoinedOutput seen;
      StepOutput output(seen, secrets);
      const std::string head(before, 'a');
      const std::string tail(30'000, 'z');
      output.add(fmt::format("{}{}{}\n", head, value, tail));
      ASSERT_EQ(seen.text, fmt::format("{}***{}", head, tail)) << before;
      EXPECT_LE(seen.longest_bytes, 4096 + value.size());
    }
  }
}

}  // namespace

}  // namespace aenv::build
