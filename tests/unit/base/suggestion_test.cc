#include "base/spelling.h"
#include "base/typed_text.h"
#include "unit/support.h"

namespace aenv {
namespace {

TEST(Suggestions, AreNotSoughtAmongVeryLongWords) {
  const std::string usual(100, 'a');
  const std::string huge(1'000'000, 'a');
  const std::vector<std::string_view> known{huge, usual};
  EXPECT_EQ(closest_word(usual + "b", known), usual);
  EXPECT_EQ(closest_word(huge + "b", known), "");
}

}  // namespace
}  // namespace aenv
