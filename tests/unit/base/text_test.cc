#include "base/text.h"

#include "base/json.h"
#include "base/sha256.h"
#include "base/units.h"
#include "unit/support.h"

namespace aenv::test {
namespace {

using namespace std::chrono_literals;

TEST(Text, SplitKeepsEmptyPiecesAndTrimTakesBlanks) {
  EXPECT_THAT(split(",a,,b", ','), testing::ElementsAre("", "a", "", "b"));
  EXPECT_THAT(split("", ','), testing::ElementsAre(""));
  EXPECT_EQ(trim(" \ta b\r\n"), "a b");
  EXPECT_EQ(trim(" \n"), "");
  EXPECT_EQ(last_lines("one\ntwo\r\n\n three \n", 2), "two | three");
}

TEST(Text, PrintableEscapesWhatATerminalWouldActOn) {
  EXPECT_EQ(printable("grüße 世界 🙂"), "grüße 世界 🙂");
  EXPECT_EQ(printable("a\nb\t\x1b[2J\x7f"), "a\\nb\\t\\x1b[2J\\x7f");
  // A C1 control, an overlong slash, a surrogate and a cut sequence.
  EXPECT_EQ(printable("\xc2\x9b\xc0\xaf\xed\xa0\x80\xe4\xb8"),
            "\\xc2\\x9b\\xc0\\xaf\\xed\\xa0\\x80\\xe4\\xb8");
}

TEST(Text, AnyBytesSurviveJson) {
  std::string bytes = "%41 100%";
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  EXPECT_EQ(decode_bytes(parse_json(dump_json(encode_bytes(bytes)), "test").get<std::string>()), bytes);
  EXPECT_EQ(percent_decode("%2f%zz%4"), "/%zz%4");
}

TEST(Text, OnlyDigitsThatFitAreANumber) {
  EXPECT_EQ(parse_unsigned("18446744073709551615"), UINT64_MAX);
  for (const char* text : {"", "18446744073709551616", "-1", "+1", " 1", "1 ", "0x1"}) {
    EXPECT_EQ(parse_unsigned(text), std::nullopt) << text;
  }
  expect_error(ErrorCode::kUsage, "from 1 to 8", [] { parse_count("9", 1, 8); });
}

TEST(Units, SizesReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_size("4096"), 4096U);
  EXPECT_EQ(parse_size("512M"), 512 * kMiB);
  EXPECT_EQ(parse_size(" 4 gib\r"), 4 * kGiB);
  EXPECT_EQ(parse_size("1.5g"), 1536 * kMiB);
  EXPECT_EQ(parse_size(".5K"), 512U);
  for (const char* text : {"", "G", "-1", "1.2.3G", "1e3", "4G4", "99999999999T", "1,5G"}) {
    expect_error(ErrorCode::kUsage, "is not a size", [&] { parse_size(text); });
  }
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(kMiB - 1), "1.0 MiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16.0 EiB");
}

TEST(Units, DurationsReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_duration("90"), 90s);
  EXPECT_EQ(parse_duration("250MS"), 250ms);
  EXPECT_EQ(parse_duration("1h30m"), 90min);
  EXPECT_EQ(parse_duration("1.5d"), 36h);
  for (const char* text : {"", "1h30", "5w", "-5s", "40000d"}) {
    expect_error(ErrorCode::kUsage, "is not a duration", [&] { parse_duration(text); });
  }
}

TEST(Bytes, HaveAnExplicitOrder) {
  std::array<std::byte, 4> bytes{};
  store_be(bytes.data(), uint32_t{0x01020304});
  EXPECT_EQ(to_hex(bytes), "01020304");
  EXPECT_EQ(load_le<uint32_t>(bytes.data()), 0x04030201U);
  EXPECT_TRUE(all_zero(as_bytes(std::string(100, '\0'))));
  EXPECT_FALSE(all_zero(as_bytes(std::string(99, '\0') + "x")));
  EXPECT_FALSE(all_zero(as_bytes("xxxx")));
}

TEST(Digest, HasOneSpelling) {
  const std::string text = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
  EXPECT_EQ(sha256("abc").to_string(), text);
  EXPECT_EQ(Digest::parse(text), sha256("abc"));
  for (const std::string& wrong :
       {text.substr(7), text + "0", text.substr(0, 70) + "D", "sha512" + text.substr(6)}) {
    expect_error(ErrorCode::kDamaged, "not a SHA-256 digest", [&] { Digest::parse(wrong); });
  }
}

TEST(Json, EveryFaultIsDamageThatNamesTheDocument) {
  expect_error(ErrorCode::kDamaged, "the file: ", [] { parse_json("{", "the file"); });
  expect_error(ErrorCode::kDamaged, "nested", [] { parse_json(std::string(100'000, '['), "the file"); });
  const Json json = parse_json(
      "\xef\xbb\xbf{\"text\": \"\\\"" + std::string(200, '[') + "\", \"none\": null}\r\n", "the file");
  EXPECT_EQ(optional_field<int>(json, "none"), std::nullopt);
  expect_error(ErrorCode::kDamaged,
               "the file: ", [&] { decoding("the file", [&] { json.at("text").get<int>(); }); });
}

}  // namespace
}  // namespace aenv::test
