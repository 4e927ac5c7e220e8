#include <random>

#include "base/base64.h"
#include "base/secret_forms.h"
#include "base/secret_mask.h"
#include "base/text.h"
#include "unit/support.h"

namespace aenv {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

SecretMask mask_of(const std::string& value) { return SecretMask(Secrets{{"id", {value}}}); }

TEST(SecretMask, HidesTheValueHoweverItsFileWasSaved) {
  using namespace std::string_literals;
  for (const std::string& saved :
       {"hunter2"s, "hunter2\n"s, "hunter2\r\n"s, "\xef\xbb\xbfhunter2\r\n"s, "\"hunter2\""s,
        "\xff\xfeh\0u\0n\0t\0e\0r\0"
        "2\0\r\0\n\0"s})
    EXPECT_EQ(mask_of(saved).hide("a hunter2, hunter\n"), "a ***, hunter\n") << printable(saved);
}

TEST(SecretMask, HidesEachLineAndShortLinesTogether) {
  EXPECT_EQ(mask_of("first line\n  second line\n").hide("second line\r\nfirst line\r\n"), "***\r\n***\r\n");
  EXPECT_EQ(mask_of("12\n34\n56\n").hide("12\n34\n56\n 12\r\n34\r\n56 34"), "***\n *** 34");
}

TEST(SecretMask, HidesTheUsualEscapes) {
  const SecretMask mask = mask_of("p&s/w\"o'r d<\\é");
  for (const char* form :
       {R"(p&s/w\"o'r d<\\é)", R"(p&s/w\"o'r d<\\\u00e9)", R"(p&s\/w\"o'r d<\\\u00e9)",
        R"(p\u0026s/w\"o'r d\u003c\\é)", "p%26s%2Fw%22o%27r%20d%3C%5C%C3%A9",
        "p%26s%2Fw%22o%27r+d%3C%5C%C3%A9", "p%26s/w%22o%27r%20d%3C%5C%C3%A9",
        "p%26s%2Fw%22o'r%20d%3C%5C%C3%A9", R"(p&amp;s/w"o'r d&lt;\é)", R"(p&amp;s/w&quot;o&apos;r d&lt;\é)",
        R"(p&amp;s/w&quot;o&#x27;r d&lt;\é)", R"(p&s/w"o'\''r d<\é)", R"(p&s/w"o''r d<\é)"})
    EXPECT_EQ(mask.hide(fmt::format("[{}]", form)), "[***]");
}

TEST(SecretMask, HidesBase64AtEachAlignment) {
  const std::string value = "ghp_0123456789abcdef?>~";
  const SecretMask mask = mask_of(value);
  EXPECT_EQ(mask.hide(to_base64(value)), "***");
  EXPECT_EQ(mask.hide(to_base64(value + "\n")), "***");
  for (const std::string before : {"", "u", "u:", "me:"}) {
    for (const std::string after : {"", "@", "@h"}) {
      const std::string shown = mask.hide(to_base64(fmt::format("{}{}{}", before, value, after)));
      EXPECT_THAT(shown, HasSubstr("***"));
      EXPECT_LE(shown.size(), to_base64(before).size() + 3 + 6) << shown;
    }
  }
}

TEST(SecretMask, HidesBase64ThatIsBrokenIntoLines) {
  std::string value;
  while (value.size() < 200) value += std::to_string(value.size());
  const std::string encoded = to_base64(value + "\n");
  for (size_t at = 0; at < encoded.size(); at += 76)
    EXPECT_EQ(mask_of(value).hide(encoded.substr(at, 76)), "***");
}

TEST(SecretMask, LeavesAValueThatIsTooShortToRecognise) {
  EXPECT_TRUE(mask_of("").empty());
  EXPECT_EQ(mask_of("abc\n").hide("abc YWJj"), "abc YWJj");
}

// With two letters, secrets overlap each other and themselves in every way.
TEST(MaskedStream, AgreesWithAPlainSearchWhereverTheChunksEnd) {
  std::mt19937 random(15);
  const auto word = [&](size_t size) {
    std::string text(size, '#');
    for (char& letter : text) letter = "#$"[random() % 2];
    return text;
  };
  for (int round = 0; round < 300; ++round) {
    const Secrets secrets{{"a", {word(4 + random() % 4)}}, {"b", {word(4 + random() % 9)}}};
    const std::string text = word(random() % 200);
    std::vector<bool> hidden(text.size());
    for (const auto& [id, secret] : secrets) {
      for (size_t at = 0; (at = text.find(secret.value, at)) != std::string::npos; ++at)
        std::fill_n(hidden.begin() + at, secret.value.size(), true);
    }
    std::string expected;
    for (size_t at = 0; at < text.size(); ++at)
      expected += !hidden[at] ? text.substr(at, 1) : at > 0 && hidden[at - 1] ? "" : "***";

    const SecretMask mask(secrets);
    MaskedStream stream(mask);
    std::string shown;
    for (size_t at = 0, size = 0; at < text.size(); at += size)
      shown += stream.add(text.substr(at, size = random() % 9));
    ASSERT_EQ(shown + stream.finish(), expected) << round;
  }
}

TEST(MaskedStream, DoesNotHoldBackAPrompt) {
  const SecretMask mask = mask_of("ghp_0123456789");
  MaskedStream stream(mask);
  EXPECT_EQ(stream.add("Password: "), "Password: ");
  EXPECT_EQ(stream.add("$ gh"), "$ ");
  EXPECT_EQ(stream.release_if_short(), "gh");
  EXPECT_EQ(stream.add("p_012"), "");
  EXPECT_EQ(stream.release_if_short(), "");
  EXPECT_EQ(stream.add("3456789"), "***");
  EXPECT_EQ(stream.add(" ghp_"), " ");
  EXPECT_EQ(stream.finish(), "ghp_");
}

TEST(MaskedStream, HidesTheLargestSecretEvenIfItRepeatsItself) {
  const std::string value = std::string(kMiB - 1, 'a') + "b";
  EXPECT_EQ(mask_of(value).hide("<" + value + ">"), "<***>");
}

// The guest's agent holds the pieces, and a guest may have only 128 MiB.
TEST(SecretMask, NeedsLittleMemoryForTheMostThatACommandMayHave) {
  std::mt19937 random(2);
  for (const size_t size : {kMiB, 64 * kKiB}) {
    std::vector<std::string> values(2 * kMiB / size, std::string(size, '\0'));
    for (std::string& value : values)
      std::ranges::generate(value, [&] { return static_cast<char>(1 + random() % 255); });
    EXPECT_LT(pieces_of_secrets({values.begin(), values.end()}).size() * kSecretPieceBytes, 24 * kMiB)
        << size;
  }
}

TEST(LoadSecret, RefusesAHost) {
  test::expect_error(ErrorCode::kUsage, "host= is not supported",
                     [] { load_secret("id=a,env=PATH,host=example.com"); });
}

TEST(LoadSecret, DoesNotQuoteAValueThatWasTypedForAName) {
  ::setenv("SECRET_TEST_TOKEN", "hunter2", 1);
  const ScopeExit tidy([] { ::unsetenv("SECRET_TEST_TOKEN"); });
  EXPECT_EQ(load_secret("id=a,env=SECRET_TEST_TOKEN").second.value, "hunter2");
  for (const char* description : {"id=a,env=hunter2", "id=a,src=hunter2"}) {
    try {
      load_secret(description);
      ADD_FAILURE();
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), Not(HasSubstr("hunter2")));
    }
  }
}

}  // namespace
}  // namespace aenv
