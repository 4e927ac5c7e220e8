#pragma once

#include <array>
#include <string>
#include <vector>

#include "storage/store/record.h"

namespace aenv::vmm {

// What executes a guest's instructions.
struct Accelerator {
  std::string_view name;   // in records, settings and options
  std::string_view title;  // in messages
  // The VMM translates the guest's code. That needs no /dev/kvm, and is no security boundary.
  bool is_emulated = false;
  // The accelerator's log of the pages that a guest writes is not relied on, so a snapshot compares all of
  // memory.
  bool lacks_write_tracking = false;
};

inline constexpr Accelerator kKvm{.name = "kvm", .title = "KVM"};
// PVM's /dev/kvm needs no help from the processor, but runs only a VMM and a guest kernel built for it.
inline constexpr Accelerator kPvm{.name = "pvm", .title = "PVM", .lacks_write_tracking = true};
inline constexpr Accelerator kTcg{.name = "tcg", .title = "TCG", .is_emulated = true};
inline constexpr std::array kAccelerators{&kKvm, &kPvm, &kTcg};

// Null if this aenv knows no accelerator of that name.
const Accelerator* find_accelerator(std::string_view name);
std::vector<std::string> accelerator_names();
// The accelerator that works on any host.
inline const Accelerator& emulator() { return kTcg; }

// A machine whose accelerator is missing or unknown counts as running on KVM. check_machine refuses to start
// it, but its record must still be listed and removed.
const Accelerator& accelerator_of(const store::Machine& machine);
bool is_emulated(const store::Machine& machine);

// The features of this host's processor that a guest comes to rely on if it boots here under `accelerator`.
std::vector<std::string> cpu_features(const Accelerator& accelerator);

}  // namespace aenv::vmm
