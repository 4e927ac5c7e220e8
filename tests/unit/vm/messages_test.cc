// A supervisor runs on through an upgrade. The literal JSON here is what release 9e763e8 sends and reads.

#include "vm/model/messages.h"

#include "unit/json.h"
#include "unit/vm/support.h"

namespace aenv::vm {
namespace {

// Expects that the release finds its keys in our request, and that we read all of the release's.
template <typename Request>
void expect_request(const Request& request, const std::string& text) {
  test::expect_keys(encode_request(request), text);
  const Document received = Document::parse(text, "the request");
  EXPECT_EQ(name_of_request(received), Request::kName);
  test::expect_keys(encode_request(received.as<Request>("the request")), text);
}

Checkpoint released_checkpoint() { return from_json_text<Checkpoint>(test::kReleasedCheckpoint, "it"); }

TEST(SupervisorRequests, ThoseWithNoFieldsAreOnlyTheirName) {
  expect_request(CheckHealth(), R"({"do": "check"})");
  expect_request(Retire(), R"({"do": "retire"})");
}

TEST(SupervisorRequests, ThoseOfASnapshotKeepTheirKeys) {
  expect_request(Capture{"00ff", true, false},
                 R"({"do": "capture", "workspace": "00ff", "sync": true, "publish": false})");
  expect_request(Capture{"00ff", false, true},
                 R"({"do": "capture", "workspace": "00ff", "sync": false, "publish": true})");
  expect_request(CutDisks{"RUN echo 100%"}, R"({"do": "cut-disks", "created_by": "RUN echo 100%"})");
  expect_request(NotePublished{released_checkpoint()},
                 R"({"do": "published", "checkpoint": )" + test::kReleasedCheckpoint + "}");
}

TEST(SupervisorRequests, APauseAlwaysSaysWhetherItIsASleep) {
  expect_request(Pause{false}, R"({"do": "pause", "asleep": false})");
  expect_request(Pause{true}, R"({"do": "pause", "asleep": true})");
}

TEST(SupervisorRequests, AChangeOfLifetimeHasOnlyWhatChanges) {
  expect_request(ChangeLifetime{{Milliseconds(0), Expiry::kRemove, Milliseconds(5000)}},
                 R"({"do": "lifetime", "change": {"ttl_ms": 0, "on_ttl": "remove", "idle_ms": 5000}})");
  EXPECT_EQ(encode_request(ChangeLifetime()).text(), R"({"change":{},"do":"lifetime"})");
}

TEST(SupervisorRequests, AChangeOfPolicyKeepsItsKeys) {
  expect_request(ChangePolicy{{true, net::Policy(), net::Policy::parse({"a.test"}, {}),
                               net::parse_rules({"b.test:443"}), net::Policy::parse({}, {"all"})}},
                 R"({"do": "policy", "change": {"drop_limits": true, "limit": {"allow": [], "deny": []},
                     "replace": {"allow": ["a.test"], "deny": []}, "remove": ["b.test:443"],
                     "add": {"allow": [], "deny": ["all"]}}})");
  // A "limit" or a "replace" here would clear the VM's rules.
  test::expect_json(PolicyChange(),
                    R"({"drop_limits": false, "remove": [], "add": {"allow": [], "deny": []}})");
}

TEST(SupervisorRequests, AnAdoptionKeepsItsKeys) {
  expect_request(Adopt{.name = "box",
                       .created = "2026-01-01T00:00:00.000000Z",
                       .labels = {{"team", "a"}},
                       .lifetime = {.ttl = Milliseconds(1000)}},
                 R"({"do": "adopt", "name": "box", "created": "2026-01-01T00:00:00.000000Z",
                     "labels": {"team": "a"},
                     "lifetime": {"ttl_ms": 1000, "on_ttl": "pause", "idle_ms": 0, "paused_by": "request"}})");
}

// The release does not have this request.
TEST(SupervisorRequests, TheHooksEnvironmentMayHoldAnyBytes) {
  const std::vector<std::string> entries{"A=b c", "B=\xff%\n"};
  const Document sent = encode_request(SetHookEnvironment{Environment(entries)});
  EXPECT_EQ(name_of_request(sent), "hook-environment");
  EXPECT_EQ(from_json_text<SetHookEnvironment>(sent.text(), "it").environment.entries(), entries);
}

TEST(SupervisorRequests, OneWithoutANameIsDamaged) {
  test::expect_error(ErrorCode::kDamaged, "do is missing",
                     [] { name_of_request(Document::parse("{}", "it")); });
}

TEST(SupervisorReplies, ThatOfACaptureKeepsItsKeys) {
  const std::string text = R"({"pause_ms": 1.5, "steps": [["stopping", 123]],
    "digests": {"4567abcd": "sha256:3333333333333333333333333333333333333333333333333333333333333333"},
    "checkpoint": )" + test::kReleasedCheckpoint +
                           "}";
  const auto reply = from_json_text<CaptureReply>(text, "the reply");
  EXPECT_EQ(reply.pause_ms, 1.5);
  EXPECT_EQ(reply.steps.at(0).name, "stopping");
  EXPECT_EQ(reply.digests.at("4567abcd").hex(), std::string(64, '3'));
  EXPECT_EQ(reply.checkpoint.disks.at(0).layers.at(1).file, "0123abcd");
  test::expect_keys(Document::of(reply), text);
}

TEST(SupervisorReplies, AnEmptyOneIsNull) { test::expect_json(NoReply(), "null"); }

}  // namespace
}  // namespace aenv::vm
