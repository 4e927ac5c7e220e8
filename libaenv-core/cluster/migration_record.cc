#include "cluster/migration_record.h"

namespace aenv::cluster {

static void serialize(Codec& codec, MigrationRecord& record) {
  codec.required("vm", record.vm);
  codec.required("profile", record.profile);
  codec.required("manifest", record.manifest);
}

Requirements MigrationRecord::requirements() const {
  return Requirements::of(vm::to_record(vm.checkpoint, ""));
}

std::string MigrationRecord::encode() const {
  MigrationRecord portable = *this;
  portable.vm.checkpoint.oci_config.clear();
  portable.vm.supervisor.reset();
  portable.vm.vmm.reset();
  portable.vm.runtime.clear();
  return to_json_text(portable);
}

MigrationRecord MigrationRecord::decode(std::string_view text) {
  return from_json_text<MigrationRecord>(text, "a stored sandbox's description in etcd");
}

}  // namespace aenv::cluster
