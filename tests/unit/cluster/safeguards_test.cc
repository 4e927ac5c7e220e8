#include <gtest/gtest.h>

#include "base/sha256.h"
#include "client/insecure.h"
#include "cluster/node_lease.h"
#include "cluster/repository.h"
#include "net/loopback.h"

namespace aenv::cluster {
namespace {

TEST(WriteBudget, KeepsANodeThatChangesAllTheTimeUnderAMegabyteInTwoHours) {
  constexpr size_t kValueBytes = 9000;
  WriteBudget budget;
  const Clock::time_point start = Clock::now();
  size_t written_bytes = 0;
  for (Clock::time_point now = start; now < start + std::chrono::hours(2); now += Milliseconds(500))
    written_bytes += budget.spend(kValueBytes, now) ? kValueBytes : 0;
  EXPECT_GT(written_bytes, 700'000U);
  EXPECT_LT(written_bytes, 1'000'000U);
}

TEST(WriteBudget, DoesNotDelayABurstAfterAQuietTime) {
  WriteBudget budget;
  const Clock::time_point now = Clock::now();
  for (int i = 0; i < 14; ++i) EXPECT_TRUE(budget.spend(9000, now));
  EXPECT_FALSE(budget.spend(9000, now));
}

TEST(Tags, OursAreToldFromThoseOfUsers) {
  const store::RecordId record = sha256("record");
  const vm::VmId vm = vm::VmId::parse("0123456789abcdef").value();
  EXPECT_EQ(ClusterRepository::template_in(ClusterRepository::tag_of(record)), record);
  EXPECT_EQ(ClusterRepository::paused_in(ClusterRepository::tag_of(vm)), vm);
  EXPECT_TRUE(ClusterRepository::is_only_for_nodes(ClusterRepository::new_fork_tag()));
  EXPECT_TRUE(ClusterRepository::is_only_for_nodes(ClusterRepository::in_use_tag("a", 0)));
  for (const char* tag : {"aenv-tools", "paused-job", "fork-of-redis", "fork-1234", "0123456789abcdef", ""}) {
    EXPECT_FALSE(ClusterRepository::template_in(tag) || ClusterRepository::paused_in(tag) ||
                 ClusterRepository::is_only_for_nodes(tag))
        << tag;
  }
}

TEST(Loopback, IsJudgedWithoutLookingNamesUp) {
  for (const std::string_view host : {"localhost", "LocalHost", "127.0.0.1", "127.8.9.10", "::1"})
    EXPECT_TRUE(net::is_loopback(host)) << host;
  for (const std::string_view host :
       {"0.0.0.0", "::", "10.0.0.1", "128.0.0.1", "localhost.test", "127.0.0.1.test"})
    EXPECT_FALSE(net::is_loopback(host)) << host;
}

TEST(AllowInsecure, AllowsOnlyWhatItLists) {
  const store::Setting setting{"Listen,client"};
  EXPECT_TRUE(client::is_allowed(client::Insecure::kListen, setting));
  EXPECT_TRUE(client::is_allowed(client::Insecure::kClient, setting));
  EXPECT_FALSE(client::is_allowed(client::Insecure::kEtcd, setting));
  EXPECT_FALSE(client::is_allowed(client::Insecure::kListen, std::nullopt));
  EXPECT_THROW(client::is_allowed(client::Insecure::kEtcd, store::Setting{"etcd,all"}), Error);
}

}  // namespace
}  // namespace aenv::cluster
