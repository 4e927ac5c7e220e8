#include <random>

#include "unit/build/planning.h"

namespace aenv::build {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

void expect_rejected(const std::string& dockerfile, const std::string& words,
                     ErrorKind kind = ErrorKind::kDamaged) {
  SCOPED_TRACE(dockerfile);
  test::expect_error(kind, words, [&] { plan_of(dockerfile); });
}

template <typename Action>
Action last_step(const std::string& instructions, PlanInput input = {}) {
  return std::get<Action>(
      plan_of("FROM base\n" + instructions, std::move(input)).stages.back().steps.back().action);
}

std::vector<std::string> argv_of(const std::string& instructions) {
  return last_step<RunStep>(instructions).request.argv;
}

ImageSettings settings_of(const std::string& instructions) {
  return plan_of("FROM base\n" + instructions).stages.back().settings;
}

std::vector<std::string> labels_of(const Plan& plan) {
  std::vector<std::string> labels;
  for (const Stage& stage : plan.stages) labels.push_back(stage.label);
  return labels;
}

TEST(Dockerfile, GivesOnePlanHoweverItWasSaved) {
  const std::string clean = R"(FROM base AS one
ENV A=1 \
    B="two words"
RUN make \
    && make install
RUN <<EOF
echo one

# stays
EOF
FROM one
COPY --chown=user <<EOF /note
$B
EOF
HEALTHCHECK --retries=2 CMD ["true"]
)";
  const std::string expected = describe(plan_of(clean));
  for (const std::string& bytes : as_saved(clean)) EXPECT_EQ(describe(plan_of(bytes)), expected);
  EXPECT_EQ(describe(plan_of("# syntax=docker/dockerfile:1\n\n  from\tbase as ONE \n"
                             "env A=1 \\ \t\n  # why\n\n    B=\"two words\"\n"
                             "Run make \\\n# it's needed \\\n    && make install\n"
                             "run <<EOF\necho one\n\n# stays\nEOF\n"
                             "from One\ncopy --CHOWN=user <<EOF /note\n$B\nEOF\n"
                             "healthcheck --retries=2 cmd [ \"true\" ]\n# end")),
            expected);
}

TEST(Dockerfile, TheEscapeDirectiveCountsOnlyAtTheTop) {
  EXPECT_EQ(plan_of("# escape=`\nFROM base\nENV A=c:\\x `\n B=`$y").stages[0].settings.defaults.env,
            (std::vector<std::string>{"PATH=/bin", "A=c:\\x", "B=$y"}));
  EXPECT_THAT(argv_of("# escape=`\nRUN a \\\nb"), ElementsAre("/bin/sh", "-c", "a b"));
}

TEST(Dockerfile, AMistakeIsNamedWithTheLineWhereItsInstructionBegins) {
  const std::string five_lines = "FROM base\nRUN <<EOF \\\n  # comment\n  cat\nEOF\n";
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {"RNU true", "unknown instruction 'RNU'; did you mean RUN?"},
           {"onbuild RUN true", "ONBUILD is not supported"},
           {"COPY \\\n --chwon=1 a b", "COPY --chwon is not supported; did you mean --chown?"},
           {"COPY --from one a b", "write --from=VALUE"},
           {"COPY a", "COPY needs a source and a destination"},
           {"COPY $NOTHING b", "a source is empty"},
           {"COPY --from=7 a b", "there is no stage 7"},
           {"COPY --chmod=999 a b", "--chmod: '999' is not a mode"},
           {"COPY http://127.0.0.1/a b", "COPY does not download"},
           {"ADD git@host.test:a/b.git /b", "a Git repository is not supported"},
           {"ADD --checksum=md5:0 http://127.0.0.1/a b", "--checksum: "},
           {"RUN", "RUN needs an argument"},
           {"RUN []", "RUN needs a command"},
           {"RUN <<END\ntrue\n END", "no line that is just 'END' ends"},
           {"RUN --mount=type=ssh true", "--mount: type=ssh is not supported"},
           {"RUN --mount=type=tmpfs,target=/t,mode=1 true", "--mount: type=tmpfs does not take 'mode'"},
           {"RUN --mount=type=cache true", "--mount: it needs a target"},
           {"RUN --network=host true", "--network=host is not supported"},
           {"ENV A=two words", "'words' is not KEY=VALUE"},
           {"ENV A=\"open", "a \" is never closed"},
           {"WORKDIR ${A", "'${A' lacks its '}'"},
           {"USER ${WHO:?say who}", "WHO: say who"},
           {"EXPOSE 70000", "'70000' is not a port"},
           {"SHELL bash -c", "SHELL takes a list"},
           {"HEALTHCHECK curl", "write HEALTHCHECK [FLAGS] CMD"},
           {"FROM base junk", "write FROM IMAGE [AS NAME]"},
           {"FROM $NOTHING", "the image is empty"},
           {"FROM triggers", "triggers: "}}) {
    expect_rejected(five_lines + text, "f line 6: " + words);
  }
  expect_rejected("\n# nothing\n", "f has no instructions");
  expect_rejected("RUN true\nFROM base", "f line 1: only ARG may come before the first FROM");
  expect_rejected("FROM base AS a\nFROM base AS A", "f line 2: there is already a stage 'A'");
  expect_rejected("FROM base\nCOPY a b", "f line 2: this build has no context", ErrorKind::kUsage);
}

TEST(Dockerfile, RunTakesBothFormsAndTheShellOfItsStage) {
  EXPECT_THAT(argv_of(R"(RUN echo "$A" # kept)"), ElementsAre("/bin/sh", "-c", R"(echo "$A" # kept)"));
  EXPECT_THAT(argv_of(R"(RUN ["echo", "$A", "a\"b"])"), ElementsAre("echo", "$A", "a\"b"));
  EXPECT_THAT(argv_of("RUN [ -e x ] || true"), ElementsAre("/bin/sh", "-c", "[ -e x ] || true"));
  EXPECT_THAT(argv_of("SHELL [\"bash\", \"-ec\"]\nRUN x"), ElementsAre("bash", "-ec", "x"));
}

TEST(Dockerfile, HereDocumentsReachTheShellAsTheyWereWritten) {
  EXPECT_EQ(argv_of("RUN <<EOF\na \\\n b\nEOF").back(), "a \\\n b\n");
  EXPECT_EQ(argv_of("RUN cat <<A >a && cat <<-'B' >b\n$x\nA\n\t$y\n\tB").back(),
            "cat <<A >a && cat <<-'B' >b\n$x\nA\n$y\nB\n");
  for (const std::string line : {"echo $((1 << 2))", "echo 'a <<EOF'", "cat <<<word", "true # <<EOF"})
    EXPECT_EQ(argv_of("RUN " + line).back(), line);
  const auto script = last_step<RunStep>("RUN <<EOF\n#!/bin/awk -f\n1\nEOF");
  EXPECT_THAT(script.request.argv, ElementsAre(script.mounts.at(0).place.target));
  EXPECT_EQ(script.mounts[0].text, "#!/bin/awk -f\n1\n");
  EXPECT_THAT(last_step<CopyStep>("ENV X=1\nCOPY <<a <<\"b\" /d/\n'$X' \\$X \\n\na\n$X\nb").documents,
              ElementsAre(Pair("a", "'1' $X \\n\n"), Pair("b", "$X\n")));
}

TEST(Words, ExpandAsAShellDoes) {
  const Variables variables{{"A", "a.b.c"}, {"EMPTY", ""}, {"TWO", "x y"}};
  for (const auto& [word, expected] :
       std::vector<std::pair<std::string, std::string>>{{"$A/${A}x$Ax", "a.b.c/a.b.cx"},
                                                        {R"('$A'"$A"\$A)", "$Aa.b.c$A"},
                                                        {R"("a\"b\n")", "a\"b\\n"},
                                                        {"${EMPTY:-d}|${EMPTY-d}|${NO-d}", "d||d"},
                                                        {"${EMPTY:+s}|${EMPTY+s}|${NO+s}", "|s|"},
                                                        {"${NO:-${TWO:-z}}", "x y"},
                                                        {"${A#*.}|${A##*.}|${A%.*}|${A%%.*}", "b.c|c|a.b|a"},
                                                        {"${A/./-}|${A//./-}|${A//.}", "a-b.c|a-b-c|abc"},
                                                        {"5$", "5$"}}) {
    Budget budget = Budget::for_plan();
    EXPECT_EQ(expand_word(word, variables, '\\', budget), expected) << word;
  }
}

TEST(Plan, AnArgumentIsSeenOnlyWhereItIsDeclaredAndNeverInTheResult) {
  const Plan plan =
      plan_of(R"(ARG BASE=one
ARG GLOBAL=g
ARG HIDDEN=h
FROM $BASE
ARG GLOBAL GIVEN=usual UNSET BOTH=argument TARGETOS
ENV BOTH=variable
RUN true
)",
              {.arguments = {{"BASE", "two"}, {"GIVEN", "3.10"}, {"TYPO", ""}, {"http_proxy", "p"}}});
  const auto& run = std::get<RunStep>(plan.stages[0].steps[0].action);
  EXPECT_THAT(run.request.env,
              ElementsAre("BOTH=variable", "GIVEN=3.10", "GLOBAL=g", "PATH=/bin", "TARGETOS=linux"));
  EXPECT_THAT(run.proxy_variables, ElementsAre("http_proxy=p"));
  EXPECT_THAT(plan.stages[0].settings.defaults.env, ElementsAre("PATH=/bin", "BOTH=variable"));
  EXPECT_THAT(plan.stages[0].settings.defaults.cmd, ElementsAre("of", "two"));
  EXPECT_THAT(plan.unused_arguments, ElementsAre("TYPO"));
}

TEST(Plan, OneEnvSeesTheValuesFromBeforeIt) {
  EXPECT_THAT(settings_of("ENV A=1\nENV A=2 B=$A PATH=/x:$PATH\nENV C two  words").defaults.env,
              ElementsAre("PATH=/x:/bin", "A=2", "B=1", "C=two  words"));
}

TEST(Plan, HoldsOnlyTheStagesThatTheTargetNeeds) {
  const std::string text =
      "FROM base AS tools\nFROM missing AS unused\nFROM tools AS app\n"
      "FROM base\nCOPY --from=2 a b\nRUN --mount=from=other,target=/o true";
  EXPECT_THAT(labels_of(plan_of(text)), ElementsAre("stage tools", "stage app", "other", "stage 3"));
  EXPECT_THAT(labels_of(plan_of(text, {.target = "APP"})), ElementsAre("stage tools", "stage app"));
  test::expect_error(ErrorKind::kNotFound, "f line 2: no such image",
                     [&] { plan_of(text, {.target = "unused"}); });
  test::expect_error(ErrorKind::kUsage, "no stage 'x'", [&] { plan_of(text, {.target = "x"}); });
  expect_rejected("FROM base AS a\nCOPY --from=b x x\nFROM a AS b", "depends on itself");
}

TEST(Plan, PathsStartFromTheWorkingDirectory) {
  const auto copy = last_step<CopyStep>("WORKDIR /a/b\nWORKDIR ../c d\nCOPY --from=x [\"a b\", \"e/\"]");
  EXPECT_THAT(copy.files.selector.patterns, ElementsAre("a b"));
  EXPECT_EQ(copy.place.destination, "/a/c d/e");
  EXPECT_TRUE(copy.place.is_folder);
  EXPECT_FALSE(last_step<CopyStep>("COPY --from=x a e").place.is_folder);
}

TEST(Plan, AnEntrypointDropsOnlyTheCmdOfTheBase) {
  EXPECT_THAT(settings_of("ENTRYPOINT [\"e\"]").defaults.cmd, IsEmpty());
  EXPECT_THAT(settings_of("CMD [\"c\"]\nENTRYPOINT [\"e\"]").defaults.cmd, ElementsAre("c"));
  EXPECT_THAT(settings_of("ENTRYPOINT [\"\"]").defaults.entrypoint, IsEmpty());
}

TEST(Plan, ASecretThatIsMissingIsLeftOutUnlessItIsRequired) {
  const auto run = last_step<RunStep>("RUN --mount=type=secret,id=given --mount=type=secret,id=other true");
  ASSERT_EQ(run.mounts.size(), 1U);
  EXPECT_EQ(run.mounts[0].place.target, "/run/secrets/given");
  EXPECT_EQ(run.mounts[0].place.permissions, 0400U);
  expect_rejected("FROM base\nRUN --mount=type=secret,id=other,required true", "add --secret id=other",
                  ErrorKind::kUsage);
}

TEST(ImageSettings, PassThroughAnImageUnchanged) {
  const ImageSettings settings = settings_of(
      "LABEL a=1 \"b c\"=\"d e\"\nEXPOSE 80 53/UDP 7-8\nVOLUME /v /w\nSTOPSIGNAL SIGINT\nMAINTAINER me\n"
      "SHELL [\"bash\", \"-c\"]\nHEALTHCHECK --interval=1m30s --retries=3 CMD a || b");
  EXPECT_THAT(settings.ports, ElementsAre("53/udp", "7/tcp", "8/tcp", "80/tcp"));
  EXPECT_THAT(settings.labels, ElementsAre(Pair("a", "1"), Pair("b c", "d e")));
  const std::string config = settings.to_oci_config();
  EXPECT_THAT(config, ::testing::HasSubstr("90000000000"));
  EXPECT_EQ(ImageSettings::of({.defaults = settings.defaults, .oci_config = config}).to_oci_config(), config);
}

TEST(Dockerfile, AnyMixtureOfItsPiecesIsAPlanOrAnErrorWithALine) {
  const std::vector<std::string> pieces{"\nRUN ",    "\nCOPY --from=x ",
                                        "\nADD ",    "\nENV ",
                                        "\nARG ",    "\nEXPOSE ",
                                        "\nFROM ",   "\nHEALTHCHECK ",
                                        "\nVOLUME ", "\nEOF",
                                        "<<",        "<<-",
                                        "EOF",       "--mount=",
                                        "--",        "${",
                                        "}",         "$",
                                        ":-",        "/",
                                        "%",         "\\",
                                        "\"",        "'",
                                        "[",         "]",
                                        ",",         "=",
                                        " ",         "a",
                                        "#",         "\xff",
                                        "http://"};
  std::mt19937 random(1);
  for (int round = 0; round < 20000; ++round) {
    std::string text = "FROM base" + pieces[random() % 9];
    for (size_t count = random() % 10; count > 0; --count) text += pieces[random() % pieces.size()];
    try {
      plan_of(text);
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), ::testing::StartsWith("f line ")) << text;
    }
  }
}

}  // namespace
}  // namespace aenv::build
