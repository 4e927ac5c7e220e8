#include "base/yaml.h"

#include <array>

#include "base/units.h"
#include "unit/support.h"

namespace aenv::yaml {
namespace {

using ::testing::ElementsAre;

void expect_rejected(const std::string& text, const std::string& words) {
  test::expect_error(ErrorCode::kDamaged, words, [&] { parse(text, "f"); });
}

std::vector<std::string> pairs_of(const Node& map) {
  std::vector<std::string> pairs;
  for (const Entry& entry : map.entries("it")) pairs.push_back(entry.name() + "=" + entry.value.text("it"));
  return pairs;
}

TEST(Yaml, ScalarsStayAsTyped) {
  EXPECT_THAT(parse("[3.10, no, 010, 1e3, null, ~, NULL, '', &a Null, *a, !!str 1]", "f").texts("it"),
              ElementsAre("3.10", "no", "010", "1e3", "null", "~", "NULL", "", "Null", "Null", "1"));
  EXPECT_THAT(pairs_of(parse("é:\nnull: ~\nb:\nnullable:\n", "f")),
              ElementsAre("é=", "null=~", "b=", "nullable="));
}

TEST(Yaml, ReadsTheSameHoweverItWasSaved) {
  const std::u16string wide = u"\ufeffa: größe\r\nb: |\r\n  x\r\n  y\r\nc: null\r\n";
  const std::string little(reinterpret_cast<const char*>(wide.data()), wide.size() * 2);
  std::string big = little;
  for (size_t i = 0; i < big.size(); i += 2) std::swap(big[i], big[i + 1]);
  const std::string marked = "\ufeff---\r\na: größe\r\nb: |\r\n  x\r\n  y\r\nc: null\r\n---\r\n";
  for (const std::string& saved : {little, big, marked}) {
    EXPECT_THAT(pairs_of(parse(saved, "f")), ElementsAre("a=größe", "b=x\ny\n", "c=null"));
  }
  expect_rejected(little.substr(0, 7), "f: broken UTF-16");
  expect_rejected(little.substr(2), "f line 1: holds a NUL");
  EXPECT_TRUE(parse("# nothing\n", "f").is_null());
}

TEST(Yaml, AMapsOwnKeysWinOverMergedOnes) {
  const Node list = parse("- &a {x: 1, y: 1}\n- <<: [*a, {x: 3, z: 3}]\n  y: 2\n", "f");
  EXPECT_THAT(pairs_of(list.items("it")[1]), ElementsAre("y=2", "x=1", "z=3"));
}

TEST(Yaml, WhatWouldBeMisreadIsAnErrorWithItsLine) {
  expect_rejected("a: 1\nb: 2\na: 3\n", "f line 3: 'a' is set twice");
  expect_rejected("a: 1\nb: \"x\nc: 2\n", "f line 2: the quote that opens here is never closed");
  expect_rejected("a: 'it''s\n", "f line 1: the quote");
  expect_rejected("a: 1\nrun: ! grep x y\n", "f line 2: a value that begins with '!' needs quotes");
  expect_rejected("a: {{ x }}\n", "f line 1: a value that begins with '{'");
  expect_rejected("a: 1\n---\nb: 2\n", "f line 3: more follows");
  expect_rejected("[a], b\n", "f line 1: more follows");
  expect_rejected("a: \"\\0\"\n", "NUL");
  expect_rejected("a: 1\nb: *nowhere\n", "f line 2: not valid YAML");
}

TEST(Yaml, AliasesAndNestingAreBounded) {
  std::string doubling = "- &n0 x\n";
  for (int i = 1; i < 40; ++i) doubling += fmt::format("- &n{} [*n{}, *n{}]\n", i, i - 1, i - 1);
  expect_rejected(doubling, "expand to too much");
  expect_rejected("&a [*a]", "inside its own anchor");
  expect_rejected(std::string(1000, '[') + std::string(1000, ']'), "nested more than");
}

TEST(Yaml, KnownKeysTakeAnyCaseAndNameATypo) {
  constexpr auto kKnown = std::to_array<std::string_view>({"memory", "start-cmd", "cpus"});
  const Node good = parse("Start_Cmd: x\ncpus:\nmemory: lots\n", "f");
  const KnownKeys fields(good, kKnown);
  EXPECT_EQ(fields.require("start-cmd").text("it"), "x");
  EXPECT_EQ(fields.find("cpus"), nullptr);
  const auto rejects = [](const std::string& words, auto work) {
    test::expect_error(ErrorCode::kDamaged, words, work);
  };
  rejects("f line 3: memory: ", [&] { return fields.require("memory").as("memory", parse_size); });
  rejects("f line 1: 'cpus' is missing", [&] { return fields.require("cpus"); });
  const auto check = [&](const char* text) { return [=] { KnownKeys(parse(text, "f"), kKnown); }; };
  rejects("f line 2: unknown key 'memroy'; did you mean 'memory'?", check("cpus: 1\nmemroy: 1\n"));
  rejects("unknown key 'colour'; choose from memory, start-cmd, cpus", check("colour: 1\n"));
  rejects("f line 2: 'cpus' is set twice", check("cpus: 1\nCPUS: 1\n"));
}

}  // namespace
}  // namespace aenv::yaml
