#include <random>

#include "unit/build/planning.h"

namespace aenv::build {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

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
           {"onbuild from base", "FROM cannot follow ONBUILD"},
           {"COPY \\\n --chwon=1 a b", "COPY --chwon is not supported; did you mean --chown?"},
           {"COPY --from one a b", "write --from=VALUE"},
           {"COPY a", "COPY needs a source and a destination"},
           {"COPY $NOTHING b", "a source is empty"},
           {"COPY --from=7 a b", "there is no stage 7"},
           {"COPY --chmod=999 a b", "--chmod: '999' is not a mode"},
           {"COPY http://127.0.0.1/a b", "COPY does not download"},
           {"ADD git@host.test:a/b.git /b", "a Git repository is not supported"},
           {"ADD --checksum=md5:0 http://127.0.0.1/a b", "--checksum: "},
           {"WORKDIR", "WORKDIR needs an argument"},
           {"CMD [\"sleep\", 1]", "a JSON list can hold only strings"},
           {"COPY --from=x --exclude=[a b c", "--exclude: the pattern '[a' lacks"},
           {"RUN []", "RUN needs a command"},
           {"RUN <<END\ntrue\n END", "no line that is just 'END' ends"},
           {"RUN --mount=type=ssh true", "--mount: type=ssh is not supported"},
           {"RUN --mount=type=tmpfs,target=/t,mode=1 true", "--mount: type=tmpfs does not take 'mode'"},
           {"RUN --mount=type=cache true", "--mount: it needs a target"},
           {"RUN --mount=type=cache,target=/c,source=/s true", "--mount: the source of a cache needs"},
           {"RUN --network=bridge true", "--network is default, host or none"},
           {"ENV A=two words", "'words' is not KEY=VALUE"},
           {"ENV A=\"open", "a \" is never closed"},
           {"WORKDIR ${A", "'${A' lacks its '}'"},
           {"USER ${WHO:?say who}", "WHO: say who"},
           {"EXPOSE 70000", "'70000' is not a port"},
           {"SHELL bash -c", "SHELL takes a list"},
           {"HEALTHCHECK curl", "write HEALTHCHECK [FLAGS] CMD"},
           {"FROM base junk", "write FROM IMAGE [AS NAME]"},
           {"FROM $NOTHING", "the image is empty"},
           {"FROM triggers", "'triggers' has ONBUILD instructions"}}) {
    expect_rejected(five_lines + text, "f line 6: " + words);
  }
  expect_rejected("\n# nothing\n", "f has no instructions");
  expect_rejected("FROM base\rRUN true\r", "f ends its lines with CR alone");
  expect_rejected("RUN true\nFROM base", "f line 1: only ARG may come before the first FROM");
  expect_rejected("FROM base\nCOPY a b", "f line 2: this build has no context", ErrorCode::kUsage);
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
              ElementsAre(Pair("a", "'1' $X n\n"), Pair("b", "$X\n")));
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
  EXPECT_THAT(run.proxy_variables, ElementsAre("HTTP_PROXY=p", "http_proxy=p"));
  EXPECT_THAT(plan.stages[0].settings.defaults.env, ElementsAre("PATH=/bin", "BOTH=variable"));
  EXPECT_THAT(plan.stages[0].settings.defaults.cmd, ElementsAre("of", "two"));
  EXPECT_THAT(plan.unused_arguments, ElementsAre("TYPO"));
}

// The value that a RUN after these instructions has for V.
std::string value_after(const std::string& dockerfile, Variables given = {}) {
  const Plan plan = plan_of(dockerfile + "\nRUN true", {.arguments = std::move(given)});
  for (const std::string& entry : std::get<RunStep>(plan.stages.back().steps.back().action).request.env) {
    if (entry.starts_with("V=")) return entry.substr(2);
  }
  return "unset";
}

TEST(Plan, TheLaterOfArgAndEnvWins) {
  EXPECT_EQ(value_after("FROM base\nENV V=env\nARG V=arg"), "arg");
  EXPECT_EQ(value_after("FROM base\nARG V=arg\nENV V=env", {{"V", "given"}}), "env");
  EXPECT_EQ(value_after("FROM base AS a\nENV V=env\nFROM a\nARG V", {{"V", "given"}}), "given");
  EXPECT_EQ(value_after("ARG V=global\nFROM base\nENV V=env\nARG V"), "global");
  EXPECT_EQ(value_after("FROM base\nENV V=env\nARG V"), "env");
  EXPECT_EQ(value_after("FROM base\nENV V=env\nARG V="), "");
  EXPECT_EQ(value_after("FROM base\nARG PATH=/opt:$PATH\nENV V=$PATH"), "/opt:/bin");
  EXPECT_THAT(settings_of("ENV V=env\nARG V=arg").defaults.env, ElementsAre("PATH=/bin", "V=env"));
}

TEST(Plan, AStageInheritsArgumentsAndThenTheStoredVariables) {
  EXPECT_EQ(value_after("FROM base AS a\nARG V=arg\nFROM a"), "arg");
  EXPECT_EQ(value_after("FROM base AS a\nENV V=env\nARG V=arg\nFROM a"), "env");
  EXPECT_EQ(value_after("FROM base AS a\nARG V=arg\nFROM base\nCOPY --from=a x x", {{"V", "given"}}),
            "unset");
}

TEST(Plan, EachDefaultOfAnArgSeesThoseBeforeItAndIsExpandedOnlyIfUsed) {
  EXPECT_EQ(value_after("FROM base\nARG A=1 V=$A.2"), "1.2");
  EXPECT_EQ(value_after("ARG A=1 V=$A.2\nFROM base\nARG V", {{"A", "7"}}), "7.2");
  EXPECT_EQ(value_after("ARG A=1\nFROM base\nARG V=${A:-hidden}"), "hidden");
  EXPECT_EQ(value_after("FROM base\nARG V=${NOTHING:?}", {{"V", "given"}}), "given");
}

TEST(Plan, PredefinedArgumentsReachFromAndCanBeReplaced) {
  EXPECT_EQ(value_after("FROM base\nARG TARGETSTAGE\nENV V=$TARGETSTAGE"), "default");
  EXPECT_EQ(value_after("FROM base AS Last\nARG TARGETSTAGE\nENV V=$TARGETSTAGE"), "last");
  EXPECT_EQ(value_after("FROM base\nARG BUILDOSVERSION\nENV V=${BUILDOSVERSION+set}$TARGETOS"), "set");
  const Plan plan = plan_of("FROM for-$TARGETARCH", {.arguments = {{"TARGETARCH", "riscv64"}}});
  EXPECT_THAT(plan.stages[0].settings.defaults.cmd, ElementsAre("of", "for-riscv64"));
  EXPECT_THAT(plan.unused_arguments, IsEmpty());
}

TEST(Plan, AStageThatIsNotNeededCannotFailTheBuild) {
  for (const std::string unneeded :
       {"FROM missing", "FROM triggers", "FROM $NOTHING",
        "FROM base\nADD --keep-git-dir git@host.test:a.git /a", "FROM base\nRUN --mount=type=ssh true",
        "FROM base\nRUN --device=vendor.test/gpu true",
        "FROM base\nRUN --mount=type=secret,id=other,required true", "FROM base\nCOPY absent /",
        "FROM base\nARG A=${NOTHING:?}", "FROM base\nONBUILD RUN <<EOF\nFROM here\nEOF"}) {
    EXPECT_THAT(labels_of(plan_of(unneeded + "\nFROM base")), ElementsAre("stage 1")) << unneeded;
    EXPECT_THAT(labels_of(plan_of("FROM base AS a\n" + unneeded, {.target = "a"})), ElementsAre("stage a"));
  }
}

TEST(Plan, OnbuildIsStoredAndRefusedOnlyWhereItWouldRun) {
  EXPECT_THAT(settings_of("onbuild COPY --from=x $A b\nONBUILD RUN <<EOF\ntrue\nEOF").triggers,
              ElementsAre("COPY --from=x $A b", "RUN <<EOF\ntrue\nEOF"));
  EXPECT_THAT(labels_of(plan_of("FROM base\nCOPY --from=triggers a b")), ElementsAre("triggers", "stage 0"));
  expect_rejected("FROM base AS a\nONBUILD RUN true\nFROM a", "f line 3: 'a' has ONBUILD instructions");
}

TEST(Plan, OfTwoStagesWithOneNameFromTakesTheEarlierAndCopyTheLast) {
  EXPECT_EQ(value_after("FROM base AS a\nENV V=1\nFROM a AS a\nENV V=${V}2\nFROM a"), "12");
  const Plan plan = plan_of("FROM one AS a\nFROM two AS a\nFROM base\nCOPY --from=a x x");
  EXPECT_THAT(plan.stages[0].settings.defaults.cmd, ElementsAre("of", "two"));
}

TEST(Plan, TheFlagsOfACopyAreReadAsBuildKitReadsThem) {
  const auto copy = last_step<CopyStep>(
      "ENV U=me\nCOPY --from=x --chown=\"$U:$U\" --chmod=${M:-750} --exclude=$U --exclude='a b' [\"'$U'\", "
      "\"/d\"]");
  EXPECT_EQ(copy.place.owner, "me:me");
  EXPECT_EQ(copy.place.folder_permissions, 0750U);
  EXPECT_THAT(copy.files.selector.excludes, ElementsAre("$U", "a b"));
  EXPECT_THAT(copy.files.selector.patterns, ElementsAre("$U"));
  EXPECT_TRUE(last_step<CopyStep>("COPY --from=x --link a b").place.overlays);
  EXPECT_FALSE(last_step<CopyStep>("COPY --from=x --link=false a b").place.overlays);
  EXPECT_FALSE(last_step<CopyStep>("COPY --from=x --link --chmod=700 a b").place.overlays);
}

TEST(Plan, ADownloadIsNamedByItsPathAndUnpackedOnlyOnRequest) {
  const auto add = last_step<CopyStep>("ADD http://a.test/x/a%20b.tar?c=/d http://a.test /to/");
  ASSERT_EQ(add.downloads.size(), 2U);
  EXPECT_EQ(add.downloads[0].file_name, "a b.tar");
  EXPECT_EQ(add.downloads[1].file_name, "__unnamed__");
  EXPECT_FALSE(add.downloads[0].unpack);
  EXPECT_TRUE(last_step<CopyStep>("ADD --unpack http://a.test/a.tar /").downloads.at(0).unpack);
}

TEST(Plan, TheFieldsOfAMountAreExpandedOneByOne) {
  const auto run = last_step<RunStep>(
      "ENV D=a,ro\nWORKDIR /w\nRUN --network=host --mount=type=cache,dst=$D "
      "--mount=type=cache,dst=$D,from=x,src=/s true");
  ASSERT_EQ(run.mounts.size(), 2U);
  EXPECT_EQ(run.mounts[0].place.target, "/w/a,ro");
  EXPECT_FALSE(run.mounts[0].place.read_only);
  EXPECT_THAT(run.mounts[1].files.selector.patterns, ElementsAre("/s"));
  EXPECT_NE(run.mounts[0].id, run.mounts[1].id);
  EXPECT_FALSE(run.request.offline);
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
  test::expect_error(ErrorCode::kNotFound, "f line 2: no such image",
                     [&] { plan_of(text, {.target = "unused"}); });
  test::expect_error(ErrorCode::kUsage, "no stage 'x'", [&] { plan_of(text, {.target = "x"}); });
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
                  ErrorCode::kUsage);
}

TEST(ImageSettings, AStopSignalMustExist) {
  for (const std::string word :
       {"SIGTERM", "quit", "9", "SIGRTMIN+3", "RTMAX-14", "SIGIOT", "SIGPOLL", "SIGIO"})
    EXPECT_EQ(settings_of("STOPSIGNAL " + word).stop_signal, word);
  for (const std::string word : {"SIGTREM", "0", "SIG", "RTMIN+16", "RTMAX-15"})
    expect_rejected("FROM base\nSTOPSIGNAL " + word, "is not a signal");
}

TEST(ImageSettings, PassThroughAnImageUnchanged) {
  const ImageSettings settings = settings_of(
      "LABEL a=1 \"b c\"=\"d e\"\nEXPOSE 80 53/UDP 7-8\nVOLUME /v /w\nSTOPSIGNAL SIGINT\nMAINTAINER me\n"
      "ONBUILD RUN true\n"
      "SHELL [\"bash\", \"-c\"]\nHEALTHCHECK --interval=1m30s --retries=3 CMD a || b");
  EXPECT_THAT(settings.ports, ElementsAre("53/udp", "7/tcp", "8/tcp", "80/tcp"));
  EXPECT_THAT(settings.labels, ElementsAre(Pair("a", "1"), Pair("b c", "d e")));
  const std::string config = settings.to_oci_config();
  EXPECT_THAT(config, ::testing::HasSubstr("90000000000"));
  EXPECT_THAT(config, ::testing::HasSubstr("OnBuild"));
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
