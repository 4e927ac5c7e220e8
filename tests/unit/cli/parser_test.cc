#include "cli/parser.h"

#include "unit/support.h"

namespace aenv::cli {
namespace {

using testing::ElementsAre;

Args parse(std::vector<std::string> words) {
  const auto nothing = [](const Args&) { return 0; };
  static const Command kProgram{
      .name = "tool",
      .subcommands = {{.name = "copy",
                       .operands = {{"FROM", "", Arity::kOneOrMore}, {"TO", ""}},
                       .options = {{"-e,--env", "K=V"}, {"-f,--force"}, {"-v,--verbose"}},
                       .run = nothing},
                      {.name = "exec", .operands = {{"VM", ""}}, .takes_command = true, .run = nothing},
                      {.name = "other", .passes_words_on = true, .run = nothing}}};
  return Parser(kProgram).parse(std::move(words)).value();
}

TEST(Parser, TakesOptionsAnywhereAndInEveryUsualForm) {
  const Args args =
      parse({"--state-dir", "copy", "copy", "a", "-fv", "-eA=1", "b", "--env", "B=2", "--env=C=3", "c"});
  EXPECT_EQ(args.value("state-dir"), "copy");
  EXPECT_TRUE(args.flag("force") && args.flag("verbose"));
  EXPECT_THAT(args.values("env"), ElementsAre("A=1", "B=2", "C=3"));
  EXPECT_THAT(args.values("FROM"), ElementsAre("a", "b"));
  EXPECT_EQ(args.operand("TO"), "c");
}

TEST(Parser, LeavesUsersTextAsItIs) {
  for (const char* text : {"[a,b]", "[]", "{}", "a,b", "", " x ", "\"q\"", "%%", "++", "-", "help"}) {
    const Args args = parse({"copy", "-e", text, std::string("--env=") + text, text, "to"});
    EXPECT_THAT(args.values("env"), ElementsAre(text, text));
    EXPECT_THAT(args.values("FROM"), ElementsAre(text));
  }
  EXPECT_THAT(parse({"copy", "-e", "--force=", "a", "b"}).values("env"), ElementsAre("--force="));
}

TEST(Parser, TwoDashesEndTheOptions) {
  EXPECT_THAT(parse({"copy", "--", "-f", "--", "to"}).values("FROM"), ElementsAre("-f", "--"));
  EXPECT_THAT(parse({"exec", "vm", "--", "ls", "--help", "--"}).command(), ElementsAre("ls", "--help", "--"));
  EXPECT_THAT(parse({"other", "--help", "x"}).command(), ElementsAre("--help", "x"));
}

TEST(Parser, AMistakeIsNamedAndPointsToTheHelp) {
  const auto refused = [](const std::string& message, const std::vector<std::string>& words) {
    test::expect_error(ErrorCode::kUsage, message, [&] { parse(words); });
  };
  refused("no subcommand given; see `tool --help`", {});
  refused("unknown subcommand 'cpy'", {"cpy"});
  refused("TO is missing; see `tool copy --help`", {"copy", "a"});
  refused("unknown option '--fast'", {"copy", "a", "b", "--fast"});
  refused("--env", {"copy", "a", "b", "--env"});
  refused("force", {"copy", "a", "b", "--force=no"});
  refused("put -- before the guest's command", {"exec", "vm", "ls"});
}

}  // namespace
}  // namespace aenv::cli
