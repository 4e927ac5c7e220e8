// The messages between a command and a server. Both are of one release, so what counts is that each value
// arrives, and not its key.

#include "service/wire.h"

#include "service/build_messages.h"
#include "unit/vm/support.h"

namespace aenv::service {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

// Not UTF-8, and with what looks like an escape.
const std::string kOddBytes("a%41\xff\0\"\n", 8);

template <typename T>
T after_crossing(const T& value) {
  return parse_request_body<T>(encode_body(value).text());
}

TEST(Bodies, AStartArrivesWithAnyBytesInItsSpec) {
  const StartBody body = after_crossing(StartBody{
      .source = kOddBytes,
      .spec = {.labels = {{kOddBytes, kOddBytes}}, .shape = {.cpus = 2}, .volumes = {{"data", kOddBytes}}},
      .count = 3,
      .hold = 5s});
  EXPECT_EQ(body.source, kOddBytes);
  EXPECT_EQ(body.spec.labels, (store::Labels{{kOddBytes, kOddBytes}}));
  EXPECT_EQ(body.spec.shape.cpus, 2U);
  EXPECT_EQ(body.spec.volumes.at(0).mount_path, kOddBytes);
  EXPECT_EQ(body.count, 3U);
  EXPECT_EQ(body.hold, 5s);
}

TEST(Bodies, AnEmptyStartAsksForOneVm) {
  const auto body = parse_request_body<StartBody>("{}");
  EXPECT_EQ(body.count, 1U);
  EXPECT_EQ(body.hold, 30s);
}

TEST(Bodies, AMalformedRequestIsTheClientsMistake) {
  for (const auto& [text, words] :
       std::map<std::string, std::string>{{"{", "the request"},
                                          {"[]", "it must be an object"},
                                          {R"({"count": -1})", "count: it must be a whole number"},
                                          {R"({"hold_ms": 9223372036854775807})", "hold_ms: "},
                                          {R"({"spec": {"net": "bridge"}})", "spec: net: "},
                                          {R"({"spec": {"profile": {"format": 2}}})", "upgrade aenv"}}) {
    test::expect_error(ErrorCode::kUsage, words, [&text = text] { parse_request_body<StartBody>(text); });
  }
}

TEST(Bodies, APullArrivesWithoutTheOptionsThatAreTheOperators) {
  const PullRequest request =
      after_crossing(PullRequest{"app", "base", false, true, "linux/arm64", "2G", true, "/etc/ca.pem"});
  EXPECT_EQ(std::tie(request.source, request.name, request.platform, request.disk_size),
            std::tuple("app", "base", "linux/arm64", "2G"));
  EXPECT_FALSE(request.refresh);
  EXPECT_TRUE(request.eager);
  EXPECT_FALSE(request.plain_http);
  EXPECT_EQ(request.ca_file, std::nullopt);
}

TEST(Bodies, TheSmallOnesArriveWhole) {
  const MakeRecordBody make = after_crossing(MakeRecordBody{"snap", true, kOddBytes, sha256("a")});
  EXPECT_EQ(std::tie(make.name, make.sync_guest, make.mount_path, make.source),
            std::tuple("snap", true, kOddBytes, sha256("a")));
  const ForkPoint point = after_crossing(ForkPoint{sha256("a"), {.disk_iops = 100, .virtualized = true}});
  EXPECT_EQ(std::tie(point.snapshot, point.inheritable.disk_iops, point.inheritable.virtualized),
            std::tuple(sha256("a"), 100U, true));
  const ErrorReply error = after_crossing(ErrorReply{429, kOddBytes, "overloaded"});
  EXPECT_EQ(std::tie(error.status, error.message, error.code_name), std::tuple(429, kOddBytes, "overloaded"));
  EXPECT_EQ(after_crossing(MeasureBody{250ms}).interval, 250ms);
  const NameList names{{sha256("a"), {"base", kOddBytes}}};
  EXPECT_EQ(after_crossing(names), names);
}

TEST(Bodies, AnEmptyResultDiffersFromAMissingOne) {
  EXPECT_EQ(after_crossing(Found<std::string>{""}).value, "");
  EXPECT_EQ(after_crossing(Found<std::string>{}).value, std::nullopt);
}

TEST(Bodies, AResultInsideAReplyIsEscapedOnlyOnce) {
  const WorkReply reply = after_crossing(WorkReply{encode_body(kOddBytes), {kOddBytes}});
  EXPECT_EQ(decode_body<std::string>(reply.result, "the result"), kOddBytes);
  EXPECT_THAT(reply.warnings, ElementsAre(kOddBytes));
}

TEST(Bodies, ARecordArrivesWithItsId) {
  const store::Record record{.disk = {{sha256("layer"), 1, "RUN echo 100%"}},
                             .defaults = {.env = {"A=\u00e9"}}};
  const store::RecordId id = store::id_of_record(store::encode_record(record));
  const Records records = after_crossing(Records{{{id, record}}, {kOddBytes}});
  EXPECT_EQ(records.entries.at(0).id, id);
  EXPECT_EQ(store::id_of_record(store::encode_record(records.entries.at(0).record)), id);
  EXPECT_THAT(records.problems, ElementsAre(kOddBytes));
}

TEST(Bodies, AVmIsListedAlikeOnTheServerAndByItsClient) {
  auto record = from_json_text<vm::VmRecord>(test::kReleasedVm, "vm.json");
  record.state = vm::VmState::kRunning;
  record.lifetime.deadline.reset();
  record.supervisor = ProcessId{.pid = 11};
  record.vmm = ProcessId{.pid = 12};
  const VmInfo sent = VmInfo::of(record);
  const VmInfo received = after_crossing(sent);
  EXPECT_EQ(summarize(received).text(), summarize(sent).text());
  EXPECT_EQ(received.vmm_pid, 12);
  EXPECT_THAT(received.defaults.env, ElementsAre("A=100%"));
}

TEST(Bodies, AVmsDeadlineGoesByTheTimeLeftAndNotByTheServersClock) {
  VmInfo info = VmInfo::of(test::paused_vm());
  info.lifetime = test::lifetime_with(10min, vm::Expiry::kPause);
  std::string text = encode_body(info).text();
  const std::string deadline = std::to_string(info.lifetime.deadline->time_since_epoch().count());
  text.replace(text.find(deadline), deadline.size(), "1000");  // the server's clock says 1970
  EXPECT_NEAR(parse_request_body<VmInfo>(text).seconds_left().value(), 600, 30);
}

TEST(BuildMessages, TheSpecArrivesWithoutItsFile) {
  const build::Instruction run{build::Keyword::kRun,        "Dockerfile line 2",
                               {{"network", "none"}},       kOddBytes,
                               {{"EOF", kOddBytes, false}}, true};
  const build::Spec spec =
      after_crossing(BuildRequest{.spec = {.recipe = {{run}, '`'},
                                           .dockerfile = "/home/me/Dockerfile",
                                           .name = "app",
                                           .kept_versions = 3,
                                           .machine = {.shape = {.cpus = 2}},
                                           .step_network = vm::NetworkRequest{.mode = net::Mode::kNone},
                                           .service = {"httpd", true, "test -e /up", 80, 5s}}})
          .spec;
  const build::Instruction& got = spec.recipe.instructions.at(0);
  EXPECT_EQ(std::tie(got.keyword, got.place, got.arguments, got.stops_at_failure),
            std::tie(run.keyword, run.place, run.arguments, run.stops_at_failure));
  EXPECT_EQ(std::tie(got.flags.at(0).name, got.flags.at(0).value), std::tuple("network", "none"));
  const build::HereDocument& document = got.documents.at(0);
  EXPECT_EQ(std::tie(document.name, document.content, document.expands), std::tuple("EOF", kOddBytes, false));
  EXPECT_EQ(spec.recipe.escape, '`');
  EXPECT_EQ(spec.dockerfile, "");
  EXPECT_EQ(std::tie(spec.name, spec.kept_versions, spec.machine.shape.cpus), std::tuple("app", 3U, 2U));
  EXPECT_EQ(spec.step_network.value().mode, net::Mode::kNone);
  const build::StartCommand& command = spec.service;
  EXPECT_EQ(std::tie(command.start, command.start_entrypoint, command.ready, command.ready_port,
                     command.ready_timeout),
            std::tuple("httpd", true, "test -e /up", 80, 5s));
}

TEST(BuildMessages, TheOptionsArriveWithoutAnyThatNameAFile) {
  const build::Options options =
      after_crossing(BuildRequest{.options = {.base_folder = "/home/me",
                                              .arguments = {{"V", kOddBytes}},
                                              .secrets = {{"key", {kOddBytes, true}}},
                                              .target = "test",
                                              .image_name = "app-disk",
                                              .snapshot = false,
                                              .pull = true,
                                              .ca_file = "/etc/ca.pem",
                                              .max_age = 0ms,
                                              .deadline = Deadline::after(10min),
                                              .keep_failed = true}})
          .options;
  EXPECT_EQ(options.base_folder, std::nullopt);
  EXPECT_EQ(options.ca_file, std::nullopt);
  EXPECT_EQ(options.arguments.at("V"), kOddBytes);
  EXPECT_EQ(options.secrets.at("key").value, kOddBytes);
  EXPECT_TRUE(options.secrets.at("key").may_be_stored);
  EXPECT_EQ(std::tie(options.target, options.image_name, options.snapshot, options.pull, options.keep_failed),
            std::tuple("test", "app-disk", false, true, true));
  EXPECT_EQ(options.max_age, 0ms);
  EXPECT_NEAR(options.deadline.poll_timeout_ms(), 600'000, 30'000);
}

TEST(BuildMessages, NoDeadlineDiffersFromOneThatHasPassed) {
  EXPECT_EQ(after_crossing(BuildRequest()).options.deadline, Deadline::never());
  EXPECT_TRUE(
      after_crossing(BuildRequest{.options = {.deadline = Deadline::after({})}}).options.deadline.passed());
}

TEST(BuildMessages, ASecretIsBounded) {
  const BuildRequest order{.options = {.secrets = {{"key", {std::string(kMiB + 1, 'x')}}}}};
  test::expect_error(ErrorCode::kUsage, "at most 1 MiB", [&] { after_crossing(order); });
}

TEST(BuildMessages, AnEmptyLineOrPathStillSaysWhichEventItIs) {
  EXPECT_EQ(after_crossing(BuildEvent{.output = ""}).output, "");
  const BuildEvent event = after_crossing(BuildEvent{.list = ""});
  EXPECT_EQ(event.list, "");
  EXPECT_EQ(event.output, std::nullopt);
}

TEST(BuildMessages, ReportsResultsAndErrorsArriveWhole) {
  const vm::VmId kept = vm::VmId::random();
  const BuildEvent event =
      after_crossing(BuildEvent{.step = build::StepReport{2, 5, kOddBytes, true},
                                .failed_step = build::FailureReport{{kOddBytes}, kept},
                                .read = {kOddBytes},
                                .result = build::Result{sha256("a"), sha256("b"), {{1, 1, "FROM"}}, true},
                                .error = ErrorMessage::of(Error(ErrorCode::kOverloaded, kOddBytes.c_str()))});
  const build::StepReport& step = event.step.value();
  EXPECT_EQ(std::tie(step.number, step.total, step.title, step.cached), std::tuple(2U, 5U, kOddBytes, true));
  EXPECT_THAT(event.failed_step.value().last_lines, ElementsAre(kOddBytes));
  EXPECT_EQ(event.failed_step.value().kept_vm, kept);
  EXPECT_THAT(event.read, ElementsAre(kOddBytes));
  const build::Result& result = event.result.value();
  EXPECT_EQ(std::tie(result.id, result.image, result.steps.at(0).title, result.name_moved),
            std::tuple(sha256("a"), sha256("b"), "FROM", true));
  EXPECT_EQ(event.error.value().to_error().code(), ErrorCode::kOverloaded);
  EXPECT_STREQ(event.error.value().to_error().what(), kOddBytes.c_str());
}

TEST(BuildMessages, AFileOfTheContextArrivesAsRootsOwn) {
  const build::TreeEntry sent{kOddBytes, S_IFLNK | 0777,  1000, 1000,       7, {-1, 2}, {3, 4},
                              5,         {6, UINT64_MAX}, 2,    "../target"};
  const build::TreeEntry got = after_crossing(ContextAnswer{.entries = {sent}}).entries.at(0);
  const auto fields = [](const build::TreeEntry& entry) {
    return std::tie(entry.path, entry.mode, entry.size_bytes, entry.modified.tv_sec, entry.modified.tv_nsec,
                    entry.changed.tv_sec, entry.changed.tv_nsec, entry.special_device, entry.inode,
                    entry.links, entry.link_target);
  };
  EXPECT_EQ(fields(got), fields(sent));
  EXPECT_EQ(std::tie(got.uid, got.gid), std::tuple(0U, 0U));
}

}  // namespace
}  // namespace aenv::service
