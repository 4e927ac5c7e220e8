#include "build/spec.h"
#include "unit/build/planning.h"

namespace aenv::build {
namespace {

using ::testing::ElementsAre;

class Template : public ::testing::Test {
 protected:
  Spec parse(std::string_view text) { return parse_template(find_entry_, text, "t"); }

  std::vector<std::string> argv_of(const std::string& steps) {
    const Plan plan = plan_of(parse("from: base\nsteps:\n" + steps).recipe);
    return std::get<RunStep>(plan.stages[0].steps.back().action).request.argv;
  }

  test::Scratch scratch_;
  store::Store store_ = store::Store::open(scratch_ / "state");
  const vm::FindEntry find_entry_ = [this](const std::string& ref) { return store::resolve(store_, ref); };
};

TEST_F(Template, GivesThePlanOfTheSameDockerfileHoweverItWasSaved) {
  const std::string text = R"(from: base AS one
Steps:
  - ARG: {V: 3.10, UNSET: }
  - env: {A: no, B: 'say "$V"', C: 010}
  - workdir: /app
  - run: make -j $V  # a comment
  - run: [make, install]
  - run:
      cmd: pip install x
      mount: ["type=secret,id=given", "type=cache,target=/c"]
  - from: one
  - copy: --from=one a b
  - copy: {from: one, src: [a b, c], dest: d/, chown: user, chmod: 0750}
  - user: user
  - expose: [80, 53/udp]
  - label: {a: b c}
  - healthcheck: {cmd: test -e x, timeout: 5s}
  - cmd: [serve, 1.0]
)";
  const std::string expected = describe(plan_of(R"(FROM base AS one
ARG V=3.10 UNSET
ENV A=no B="say \"$V\"" C=010
WORKDIR /app
RUN make -j $V
RUN ["make", "install"]
RUN --mount=type=secret,id=given --mount=type=cache,target=/c pip install x
FROM one
COPY --from=one a b
COPY --from=one --chown=user --chmod=0750 ["a b", "c", "d/"]
USER user
EXPOSE 80 53/udp
LABEL a="b c"
HEALTHCHECK --timeout=5s CMD test -e x
CMD ["serve", "1.0"]
)"));
  EXPECT_EQ(describe(plan_of(parse(text).recipe)), expected);
  for (const std::string& bytes : as_saved(text)) EXPECT_EQ(describe(plan_of(parse(bytes).recipe)), expected);
}

TEST_F(Template, ARunOfSeveralLinesStopsAtOneThatFails) {
  EXPECT_THAT(argv_of("- run: |\n    a\n    b\n"), ElementsAre("/bin/sh", "-e", "-c", "a\nb"));
  EXPECT_THAT(argv_of("- run:\n    cmd: |\n      a\n      b\n"), ElementsAre("/bin/sh", "-e", "-c", "a\nb"));
  EXPECT_THAT(argv_of("- shell: [python3, -c]\n- run: |\n    a\n    b\n"),
              ElementsAre("python3", "-c", "a\nb"));
  EXPECT_THAT(argv_of("- run:\n    cmd: |\n      #!/bin/awk -f\n      1\n"),
              ElementsAre("/dev/pipes/script"));
}

TEST_F(Template, QuotesInItsListsAndMapsAreOrdinaryCharacters) {
  const Plan plan = plan_of(
      parse("from: base\nsteps:\n- copy: {from: x, src: it's, dest: '/a\"b', chown: o'c, exclude: \"'*\"}")
          .recipe);
  const auto& copy = std::get<CopyStep>(plan.stages.back().steps.at(0).action);
  EXPECT_THAT(copy.files.selector.patterns, ElementsAre("it's"));
  EXPECT_THAT(copy.files.selector.excludes, ElementsAre("'*"));
  EXPECT_EQ(copy.place.destination, "/a\"b");
  EXPECT_EQ(copy.place.owner, "o'c");
}

TEST_F(Template, DescribesTheMachineAndTheService) {
  const Spec spec = parse(R"(name: web
keep: 3
from: base
cpus: 2
Memory: 512M
disk_size: 20G
network: {allow: [a.test], deny: b.test}
build-network: nat
init: systemd
start-cmd: [httpd, -f]
ready-cmd: test -e /up
ready-port: 80
ready-timeout: 5m
)");
  EXPECT_EQ(spec.name, "web");
  EXPECT_EQ(spec.kept_versions, 3U);
  EXPECT_EQ(spec.machine.shape.cpus, 2U);
  EXPECT_EQ(spec.machine.shape.memory_bytes, 512 * kMiB);
  EXPECT_EQ(spec.machine.disk_size_bytes, 20 * kGiB);
  EXPECT_THAT(net::to_words(spec.machine.network.policy.allow), ElementsAre("a.test"));
  EXPECT_THAT(net::to_words(spec.machine.network.policy.deny), ElementsAre("b.test"));
  EXPECT_EQ(spec.step_network.value().mode, net::Mode::kNat);
  EXPECT_TRUE(spec.step_network->policy.empty());
  EXPECT_EQ(parse_exec_form(spec.service.start.value()), (std::vector<std::string>{"httpd", "-f"}));
  EXPECT_EQ(spec.machine.init, "systemd");
  EXPECT_EQ(spec.service.ready, "test -e /up");
  EXPECT_EQ(spec.service.ready_port, 80);
  EXPECT_EQ(spec.service.ready_timeout, std::chrono::minutes(5));
  EXPECT_THAT(net::to_words(parse("from: base\nnetwork: none").machine.network.policy.deny),
              ElementsAre("all"));
}

TEST_F(Template, ADockerfileIsFoundBesideIt) {
  write_file_atomically(scratch_ / "Web", "FROM base\nRUN make\n");
  EXPECT_EQ(
      parse_template(find_entry_, "dockerfile: Web", scratch_ / "t.yaml").recipe.instructions.at(1).title(),
      "RUN make");
}

TEST_F(Template, AMistakeIsNamedWithItsLine) {
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {"memroy: 1G", "line 3: unknown key 'memroy'; did you mean"},
           {"network:\n  alow: [a.test]", "line 4: unknown key 'alow'"},
           {"network:\n  allow: []", "line 4: 'allow' is empty"},
           {"memory: lots", "line 3: memory: "},
           {"ready-port: 0", "line 3: ready-port: "},
           {"name: a~1", "line 3: name: "},
           {"from: other", "line 3: "},
           {"dockerfile: D", "line 3: 'dockerfile' takes the place"},
           {"drives: [nothing:/d]", "line 3: "},
           {"steps:\n- run: a\n- rnu: b", "line 5: unknown instruction 'rnu'; did you mean RUN?"},
           {"steps:\n- make", "line 4: a step is a key and a value"},
           {"steps:\n- run:", "line 4: 'run' has no value"},
           {"steps:\n- run: a\n  user: b", "line 5: a step has one key"},
           {"steps:\n- run: {cmd: ' '}", "line 4: 'cmd' is empty"},
           {"steps:\n- copy:\n    src: a\n    dets: b", "line 6: unknown key 'dets'"},
           {"steps:\n- user: a\n- expose: http", "line 5: 'http' is not a port"}}) {
    SCOPED_TRACE(text);
    const std::string whole = "# web\nfrom: base\n" + text;
    test::expect_error(ErrorCode::kDamaged, "t " + words, [&] { plan_of(parse(whole).recipe); });
  }
  test::expect_error(ErrorCode::kDamaged, "needs 'from' or 'dockerfile'", [&] { parse(""); });
}

}  // namespace
}  // namespace aenv::build
