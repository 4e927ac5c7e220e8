#pragma once

#include <string>
#include <vector>

#include "storage/store/store.h"

// What a VMM's program says of itself.
namespace aenv::vmm {

struct Program {
  Path path;
  std::string version;
  // QEMU only: the processor features that it can emulate, and whether its virtio queues have a size to set.
  std::vector<std::string> emulated_features;
  bool has_queue_size_property = false;
};

// Running the program takes as long as a whole restore, so this keeps the answer in the state directory until
// the program's file changes.
Program examine_program(const store::Store& store, std::string_view vmm, const Path& path);

}  // namespace aenv::vmm
