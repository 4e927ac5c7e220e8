#include "service/client_rules.h"

#include "service/hidden.h"
#include "unit/service/support.h"

namespace aenv::service {
namespace {

using test::expect_error;

class ClientRules : public ServiceTest {
 protected:
  vm::NetworkRequest confined(std::vector<std::string> variables, vm::NetworkRequest request) {
    return confine_spec(settings_with(store_, std::move(variables)), {.network = std::move(request)}).network;
  }
};

TEST_F(ClientRules, OnlyARegistryIsASource) {
  for (const char* word : {"oci:/x", "OCI:x", "oci-archive:x.tar", "docker-archive:x", "dir:/x", "s3://b/x"})
    expect_error(ErrorCode::kUsage, "refused on a server", [&] { check_source_for_client(word); });
  for (const char* word : {"python:3.12", "docker://registry.test/app"})
    EXPECT_NO_THROW(check_source_for_client(word)) << word;
}

TEST_F(ClientRules, AClientsPolicyBecomesALimit) {
  const net::Policy policy = net::Policy::parse({"a.test"}, {"b.test"});
  const vm::NetworkRequest request = confined({}, {.policy = policy});
  EXPECT_EQ(request.policy, net::Policy());
  EXPECT_EQ(request.limit, policy);
  // An empty limit would keep a fork from inheriting its parent's.
  EXPECT_EQ(confined({}, {}).limit, std::nullopt);
}

TEST_F(ClientRules, AClientCannotAllowWhatTheOperatorDoesNot) {
  const auto allow = [&](const std::vector<std::string>& variables, const char* rule) {
    return confined(variables, {.policy = net::Policy::parse({rule}, {})});
  };
  expect_error(ErrorCode::kUsage, "would have no effect", [&] { allow({}, "10.0.0.0/8"); });
  expect_error(ErrorCode::kUsage, "would have no effect", [&] { allow({}, "host"); });
  expect_error(ErrorCode::kUsage, "would have no effect",
               [&] { allow({"AENV_NET_ALLOW=a.test"}, "b.test"); });
  EXPECT_EQ(allow({"AENV_NET_ALLOW=10.0.0.0/8"}, "10.1.0.0/16").limit,
            net::Policy::parse({"10.1.0.0/16"}, {}));
}

TEST_F(ClientRules, AClientGetsNoNetworkOnANodeThatGivesNone) {
  expect_error(ErrorCode::kUsage, "gives guests no network",
               [&] { confined({"AENV_NET=none"}, {.mode = net::Mode::kNat}); });
  EXPECT_EQ(confined({"AENV_NET=none"}, {.mode = net::Mode::kAuto}).mode, net::Mode::kNone);
  EXPECT_EQ(confined({}, {.mode = net::Mode::kNat}).mode, net::Mode::kNat);
}

TEST_F(ClientRules, AClientCannotHideAVmOrSkipTheChecksOfACommandLine) {
  const auto refused = [&](const std::string& words, const vm::VmSpec& spec) {
    expect_error(ErrorCode::kUsage, words, [&] { confine_spec(settings_, spec); });
  };
  refused("is the server's own", {.labels = {{kHiddenLabel, ""}}});
  refused("cannot be empty", {.labels = {{"", "a"}}});
  refused("16 KiB", {.labels = {{"a", std::string(16 * kKiB, 'b')}}});
  refused("cpus: ", {.shape = {.cpus = 0}});
}

}  // namespace
}  // namespace aenv::service
