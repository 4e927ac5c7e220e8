#pragma once

// Checks on the hardware that a snapshot's record describes. The record may come from anyone, and a VMM's
// options and limits are made from it.

#include "base/bytes.h"
#include "storage/store/record.h"

namespace aenv::vmm {

constexpr uint32_t kMaxCpus = 64;
constexpr uint64_t kMinMemoryBytes = 128 * kMiB;
constexpr uint64_t kMaxMemoryBytes = 1024 * kGiB;

// Each of these checks throws kDamaged for a value that no aenv would have written, and kFailed for a value
// that a newer aenv might have.
void check_size(uint32_t cpus, uint64_t memory_bytes);
void check_machine(const store::Machine& machine);
void check_drives(const std::vector<store::Drive>& drives);
// Throws for an unknown name: kDamaged if `word` is malformed, and otherwise kFailed. `what` says what kind
// of name it is, such as "VMM".
[[noreturn]] void refuse_unknown(std::string_view what, std::string_view word);

}  // namespace aenv::vmm
