#pragma once

// client/ is the client side of the native routes. It chooses the server, which may be a node or a gateway,
// and provides the VmService that sends each call to that server.

#include "client/relay.h"
#include "service/vm_service.h"

namespace aenv::client {

class RemoteService final : public service::VmService {
 public:
  // `timeout` is how long a lookup or a listing may take.
  explicit RemoteService(const Login& login, Milliseconds timeout = std::chrono::minutes(2))
      : relay_(login, timeout) {}

  std::optional<vm::VmId> find_vm(const std::string& word) override;
  service::VmInfo describe_vm(const vm::VmId& id) override;
  Document inspect_vm(const vm::VmId& id) override;
  std::vector<service::VmInfo> list_vms(service::Listing listing, Progress& progress) override;
  std::vector<vm::VmId> list_vm_ids() override;
  std::string read_console(const vm::VmId& id) override;
  void flush_denials(const vm::VmId& id) override;
  std::vector<vm::VmStats> measure_vms(const std::vector<vm::VmId>& ids, Milliseconds interval) override;

  service::Source resolve_source(const std::string& word) override;
  // `start` and `pin` are defined in remote_start.cc.
  std::unique_ptr<service::NewVms> start(const service::Source& source, const service::StartRequest& request,
                                         Progress& progress) override;
  std::unique_ptr<service::PinnedSource> pin(const service::Source& source, bool for_cold_boot) override;
  uint64_t count_cores() override;

  agent::Connector connector_for(const vm::VmId& id) override;
  void pause(const vm::VmId& id) override;
  void resume(const vm::VmId& id, Progress& progress) override;
  void change_lifetime(const vm::VmId& id, const vm::LifetimeChange& change) override;
  void amend(const vm::VmId& id, const vm::Amendment& amendment) override;
  void reset(const vm::VmId& id, const std::optional<store::Entry>& source, Progress& progress) override;
  void remove(const std::vector<vm::VmId>& ids, Progress& progress) override;

  vm::Snapshot snapshot(const vm::VmId& id, const std::optional<std::string>& name,
                        const vm::SnapshotOptions& options, Progress& progress) override;
  store::RecordId recover_disk(const vm::VmId& id, const std::string& mount_path,
                               const std::optional<std::string>& name, Progress& progress) override;
  store::RecordId squash(const store::RecordId& id, const std::optional<std::string>& name,
                         Progress& progress) override;
  store::RecordId pull(const service::PullRequest& request, Progress& progress) override;
  // Defined in remote_build.cc. The node is sent only those files of the context that are needed by steps
  // that it has not cached.
  build::Result build(const build::Spec& spec, const build::Options& options, build::Tree& context,
                      build::Observer& observer, Progress& progress) override;

  std::optional<store::Entry> look_up(const std::string& word, service::Lookup lookup) override;
  service::Records list_records(bool with_images) override;
  store::NamesByRecord list_names() override;
  std::vector<std::optional<store::Removal>> plan_removals(const std::vector<std::string>& refs) override;
  void remove_records(const std::vector<store::Removal>& removals) override;

 private:
  Relay relay_;
};

// The most requests in flight at once, when an operation on many VMs sends one request for each.
constexpr size_t kMaxVmRequestsAtOnce = 32;

inline std::string path_of(const vm::VmId& id) { return "/aenv/vms/" + id.text(); }

}  // namespace aenv::client
