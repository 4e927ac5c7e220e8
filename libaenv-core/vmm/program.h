#pragma once

#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "store/store.h"

// What a VMM's program says of itself.
namespace aenv::vmm {

struct Program {
  Path path;
  std::string version;
  // QEMU only: the processor features that it can emulate, and whether its virtio queues have a size to set.
  std::vector<std::string> emulated_features;
  bool has_queue_size_property = false;
};

// Running the program takes as long as a whole restore, so these keep the answer in the state directory until
// the program's file changes.
Program examine_firecracker(const store::Store& store, const Path& path);
Program examine_qemu(const store::Store& store, const Path& path);

void to_json(Json& json, const Program& program);
void from_json(const Json& json, Program& program);

}  // namespace aenv::vmm
