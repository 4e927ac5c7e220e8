#include "cluster/migration_record.h"

#include "base/json.h"

namespace aenv::server {

cluster::Requirements MigrationRecord::demand() const {
  return cluster::Requirements::of(vm::to_record(sandbox.vm.checkpoint, ""));
}

std::string MigrationRecord::encode() const {
  vm::VmRecord vm = sandbox.vm;
  // The snapshot has the first, and the rest is about this host.
  vm.checkpoint.oci_config.clear();
  vm.supervisor.reset();
  vm.vmm.reset();
  vm.runtime.clear();
  return dump_json({{"vm", vm}, {"profile", sandbox.profile}, {"manifest", manifest}});
}

MigrationRecord MigrationRecord::decode(std::string_view text) {
  constexpr std::string_view kWhat = "a stored sandbox's description in etcd";
  const Json json = parse_json(text, kWhat);
  return decoding(kWhat, [&] { return MigrationRecord{{json.at("vm"), json.at("profile")}, json.at("manifest")}; });
}

}  // namespace aenv::server
