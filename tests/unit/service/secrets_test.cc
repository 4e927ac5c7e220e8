// Giving secrets to a VM, and where they may go from there.

#include "cluster/repository.h"
#include "service/give_secrets.h"
#include "unit/service/support.h"

namespace aenv::service {
namespace {

class GivenSecrets : public ServiceTest {
 protected:
  vm::VmId add_vm_with_agent(uint32_t protocol) {
    vm::VmRecord record = test::paused_vm();
    record.checkpoint.machine.agent_protocol = protocol;
    return add_vm(record);
  }

  const Secrets secrets_{{"token", {"hunter2"}}};
  agent::Run run_;
  cluster::ClusterRepository repository_{"dir:" + (scratch_ / "repository").string(), {}};
};

TEST_F(GivenSecrets, AreRefusedForAnAgentThatWouldIgnoreThem) {
  const vm::VmId id = add_vm_with_agent(agent::kFirstVersionWithSecrets - 1);
  give_secrets(for_operator_, id, run_, {});
  test::expect_error(ErrorCode::kUsage, "--secret needs a newer guest agent",
                     [&] { give_secrets(for_operator_, id, run_, secrets_); });
  EXPECT_THAT(for_operator_.describe_vm(id).secrets, testing::IsEmpty());
}

TEST_F(GivenSecrets, KeepAVmOnItsNodeUnlessTheRepositoryMayHaveThem) {
  const vm::VmId id = add_vm_with_agent(agent::kFirstVersionWithSecrets);
  EXPECT_EQ(repository_.why_cannot_leave(vm::load_vm(store_, id)), std::nullopt);
  give_secrets(for_operator_, id, run_, secrets_);
  EXPECT_THAT(run_.secrets, testing::ElementsAre("token=hunter2"));
  vm::VmRecord record = vm::load_vm(store_, id);
  EXPECT_THAT(repository_.why_cannot_leave(record), testing::Optional(testing::HasSubstr("--with-secrets")));
  repository_.allow_secrets();
  EXPECT_EQ(repository_.why_cannot_leave(record), std::nullopt);
  record.kept.service_of = id.text();
  EXPECT_THAT(repository_.why_cannot_leave(record), testing::Optional(testing::HasSubstr("linked")));
}

TEST_F(GivenSecrets, KeepASnapshotOutOfAClustersRepository) {
  const store::Entry snapshot = add_record({}, "root", store::GuestState{.secrets = {"token"}});
  test::expect_error(ErrorCode::kDenied, "the secret 'token'",
                     [&] { repository_.push(store_, snapshot.id, "tag"); });
  EXPECT_FALSE(path_exists(scratch_ / "repository"));
  repository_.allow_secrets();
  EXPECT_NO_THROW(repository_.check_secrets(snapshot));
}

}  // namespace
}  // namespace aenv::service
