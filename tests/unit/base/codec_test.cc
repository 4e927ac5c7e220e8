#include "base/codec.h"

#include <random>

#include "base/sha256.h"
#include "unit/json.h"

namespace aenv {
namespace {

enum class Colour { kRed, kGreen };

void serialize(Codec& codec, Colour& colour) {
  static constexpr auto kWords = std::to_array<std::string_view>({"red", "green"});
  codec.as_word(colour, kWords);
}

// A field of each of the three kinds.
struct Part {
  std::string name;
  uint16_t port = 80;
  std::vector<std::string> tags;

  bool operator==(const Part&) const = default;
};

void serialize(Codec& codec, Part& part) {
  codec.required("name", part.name);
  codec.defaulted("port", part.port);
  codec.optional("tags", part.tags);
}

// A field of each type that a codec knows.
struct Everything {
  bool flag = false;
  double share = 0;
  int64_t offset = 0;
  uint64_t size = 0;
  Path path;
  Digest digest;
  Milliseconds timeout{0};
  Colour colour = Colour::kRed;
  std::optional<uint32_t> limit;
  std::set<int> numbers;
  std::pair<std::string, bool> pair;
  std::map<std::string, std::vector<Part>> parts;

  bool operator==(const Everything&) const = default;
};

void serialize(Codec& codec, Everything& all) {
  codec.format("format", 2);
  codec.optional("flag", all.flag);
  codec.optional("share", all.share);
  codec.optional("offset", all.offset);
  codec.optional("size", all.size);
  codec.optional("path", all.path);
  codec.optional("digest", all.digest);
  codec.optional("timeout_ms", all.timeout);
  codec.optional("colour", all.colour);
  codec.optional("limit", all.limit);
  codec.optional("numbers", all.numbers);
  codec.optional("pair", all.pair);
  codec.optional("parts", all.parts);
}

struct OnlyOptional {
  bool flag = false;
};

void serialize(Codec& codec, OnlyOptional& value) { codec.optional("flag", value.flag); }

struct Binary {
  std::string text;
  std::map<std::string, std::string> bytes;
};

void serialize(Codec& codec, Binary& binary) {
  codec.required("text", binary.text);
  codec.required("bytes", AnyBytes{binary.bytes});
}

template <typename T>
T read_as(std::string_view text) {
  return from_json_text<T>(text, "the file");
}

template <typename T>
void expect_damaged(std::string_view text, const std::string& words) {
  SCOPED_TRACE(text);
  test::expect_error(ErrorCode::kDamaged, words, [&] { read_as<T>(text); });
}

std::string any_bytes(std::mt19937_64& random) {
  std::string bytes;
  for (auto count = random() % 8; count > 0; --count)
    bytes += random() % 3 == 0 ? "%41\"\\"[random() % 5] : static_cast<char>(random());
  return bytes;
}

TEST(Codec, WritesEachTypeAsPlainJson) {
  const Everything all{.flag = true,
                       .share = 0.5,
                       .offset = -3,
                       .size = UINT64_MAX,
                       .path = "/tmp/a b",
                       .digest = sha256(""),
                       .timeout = Milliseconds(1500),
                       .colour = Colour::kGreen,
                       .limit = 7,
                       .numbers = {2, 1},
                       .pair = {"a", true},
                       .parts = {{"web", {{"\u00e9 100%", 443, {"x"}}}}}};
  const char* text = R"({"format": 2, "flag": true, "share": 0.5, "offset": -3, "size": 18446744073709551615,
    "path": "/tmp/a b", "digest": "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "timeout_ms": 1500, "colour": "green", "limit": 7, "numbers": [1, 2], "pair": ["a", true],
    "parts": {"web": [{"name": "\u00e9 100%", "port": 443, "tags": ["x"]}]}})";
  test::expect_json(all, text);
  EXPECT_EQ(read_as<Everything>(text), all);
}

TEST(Codec, LeavesOutOnlyOptionalFieldsThatAreEmpty) {
  test::expect_json(Part{.port = 0}, R"({"name": "", "port": 0})");
  test::expect_json(Everything(), R"({"format": 2})");
  test::expect_json(Everything{.limit = 0}, R"({"format": 2, "limit": 0})");
}

TEST(Codec, AnEmptyValueIsStillAnObjectOrAList) {
  EXPECT_EQ(to_json_text(OnlyOptional()), "{}");
  EXPECT_EQ(to_json_text(std::map<std::string, int>()), "{}");
  EXPECT_EQ(to_json_text(std::vector<int>()), "[]");
}

TEST(Codec, AFieldThatIsAbsentOrNullKeepsItsDefault) {
  EXPECT_EQ(read_as<Part>(R"({"name": "a"})"), (Part{"a", 80, {}}));
  EXPECT_EQ(read_as<Part>(R"({"name": "a", "port": null, "tags": null})"), (Part{"a", 80, {}}));
  EXPECT_EQ(read_as<Everything>(R"({"format": 2, "limit": null})").limit, std::nullopt);
}

TEST(Codec, ARequiredFieldMayBeNeitherAbsentNorNull) {
  expect_damaged<Part>("{}", "the file: name is missing");
  expect_damaged<Part>(R"({"name": null})", "the file: name is missing");
}

TEST(Codec, IgnoresUnknownFields) {
  EXPECT_EQ(read_as<Part>(R"({"later": {"name": 1}, "name": "a", "port": 1})"), (Part{"a", 1, {}}));
}

TEST(Codec, AListKeepsThePlacesOfMissingItems) {
  const std::vector<std::optional<int>> items{1, std::nullopt, 3};
  test::expect_json(items, "[1, null, 3]");
}

TEST(Codec, ReadingReplacesWhatAContainerHeld) {
  std::map<std::string, std::set<int>> value{{"old", {1}}, {"both", {2}}};
  Document::parse(R"({"both": [3]})", "it").read(ValueRef(value), "it");
  EXPECT_EQ(to_json_text(value), R"({"both":[3]})");
}

TEST(Codec, AnErrorNamesThePathToTheField) {
  const auto expect = [](std::string_view fields, const std::string& words) {
    expect_damaged<Everything>(fmt::format(R"({{"format": 2, {}}})", fields), "the file: " + words);
  };
  expect(R"("flag": 1)", "flag: it must be true or false");
  expect(R"("share": "1")", "share: it must be a number");
  expect(R"("path": [])", "path: it must be a string");
  expect(R"("digest": "sha256:12")", "digest: ");
  expect(R"("colour": "blue")", "colour: it must be one of red, green");
  expect(R"("numbers": {})", "numbers: it must be a list");
  expect(R"("pair": ["a"])", "pair: it must be a list of two");
  expect(R"("pair": ["a", true, 1])", "pair: it must be a list of two");
  expect(R"("parts": [])", "parts: it must be an object");
  expect(R"("parts": {"web": [3]})", "parts: web: it must be an object");
  expect(R"("parts": {"web": [{"name": 3}]})", "parts: web: name: it must be a string");
  expect_damaged<Part>("{", "the file");
}

TEST(Codec, ANumberMustFitItsType) {
  EXPECT_EQ(read_as<uint16_t>("65535"), 65535);
  for (const char* text : {"65536", "-1", "1.5", "\"1\"", "true"})
    expect_damaged<uint16_t>(text, "a whole number from 0 to 65535");
  EXPECT_EQ(read_as<int8_t>("-128"), -128);
  EXPECT_EQ(read_as<int8_t>("127"), 127);
  for (const char* text : {"-129", "128", "0.5"}) expect_damaged<int8_t>(text, "from -128 to 127");
  EXPECT_EQ(read_as<int64_t>("-9223372036854775808"), INT64_MIN);
  expect_damaged<int64_t>("9223372036854775808", "a whole number");
  expect_damaged<uint64_t>("18446744073709551616", "a whole number");
}

TEST(Codec, ADurationCannotOverflowAClock) {
  const Milliseconds longest = std::chrono::years(200);
  EXPECT_FALSE(Deadline::after(read_as<Milliseconds>(std::to_string(longest.count()))).passed());
  expect_damaged<Milliseconds>(std::to_string(longest.count() + 1), "a whole number from 0 to");
  expect_damaged<Milliseconds>("-1", "a whole number from 0 to");
}

TEST(Codec, ReadsAnOlderFormatAndRefusesANewerOneBeforeItsFields) {
  EXPECT_EQ(read_as<Everything>(R"({"format": 1, "size": 5})").size, 5U);
  test::expect_error(ErrorCode::kFailed, "the file: format 3 is newer than this aenv knows; upgrade aenv",
                     [] { read_as<Everything>(R"({"format": 3, "size": "five"})"); });
  expect_damaged<Everything>("{}", "format is missing");
}

TEST(Codec, EscapesBytesOnlyInPathsAndWhereItIsAskedTo) {
  test::expect_json(Path("/\xff%"), R"("/%FF%25")");
  test::expect_json(Binary{"50%", {{"\xfe", "50%"}}}, R"({"text": "50%", "bytes": {"%FE": "50%25"}})");
}

TEST(Codec, RefusesAKeyThatIsEscapedNeedlessly) {
  expect_damaged<Binary>(R"({"text": "", "bytes": {"%41": "x"}})", "keys escape only what they must");
}

TEST(Codec, AnyValueComesBackAsItWas) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 300; ++round) {
    Everything all{.flag = random() % 2 == 0,
                   .share = static_cast<double>(random()) / 7,
                   .offset = static_cast<int64_t>(random()),
                   .size = random(),
                   .path = any_bytes(random),
                   .digest = sha256(any_bytes(random)),
                   .timeout = Milliseconds(random() % 1'000'000),
                   .pair = {any_bytes(random), false}};
    for (auto count = random() % 4; count > 0; --count) {
      all.numbers.insert(static_cast<int>(random()));
      all.parts[any_bytes(random)].push_back({any_bytes(random), 1, {any_bytes(random)}});
    }
    const std::string text = to_json_text(AnyBytes{all});
    Everything back;
    AnyBytes bytes{back};
    Document::parse(text, "it").read(ValueRef(bytes), "it");
    ASSERT_EQ(back, all) << text;
  }
}

TEST(Document, ReadingIntoOneLeavesItsCopiesAlone) {
  const Document original = Document::of(1);
  Document copy = original;
  Document::of(2).read(ValueRef(copy), "it");
  EXPECT_EQ(copy.text(), "2");
  EXPECT_EQ(original.text(), "1");
}

}  // namespace
}  // namespace aenv
