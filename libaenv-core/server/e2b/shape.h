#pragma once

#include "server/common/http_types.h"
#include "vm/ops/start.h"
#include "vmm/host/machine_check.h"

namespace aenv::server {

// Reads the fields cpuCount and memoryMB.
inline vm::Shape parse_shape(const JsonFields& fields) {
  vm::Shape shape;
  if (const auto cpus = fields.number("cpuCount", 1, vmm::kMaxCpus))
    shape.cpus = static_cast<uint32_t>(*cpus);
  if (const auto size = fields.number("memoryMB", vmm::kMinMemoryBytes / kMiB, vmm::kMaxMemoryBytes / kMiB))
    shape.memory_bytes = vm::parse_memory(std::to_string(*size * kMiB));
  return shape;
}

}  // namespace aenv::server
