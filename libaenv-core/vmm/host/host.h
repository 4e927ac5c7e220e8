#pragma once

#include <optional>
#include <string>
#include <vector>

#include "storage/store/record.h"
#include "storage/store/settings.h"
#include "vmm/host/drivers.h"

// Choosing a VMM and an accelerator from what this host has.
namespace aenv::vmm {

// The VMM and the accelerator that the user asked for. An empty name means the best there is.
struct Preference {
  std::string vmm;
  std::string accel;
  // Set, with the reason, if this user can export disks neither as ublk devices nor as FUSE files. That rules
  // out a VMM with needs_disk_files.
  std::optional<std::string> why_disk_files_unavailable;

  static Preference from(const store::Settings& settings);
};
// These take a name in any letter case, and give the empty name for "auto". Anything else is kUsage.
std::string parse_vmm(std::string_view text);
std::string parse_accel(std::string_view text);

// Each VMM with each accelerator that it supports, whether or not this host has them.
std::vector<Preference> all_combinations();

// What to try when a guest has failed to boot on this machine. Empty if it has no alternative.
std::string how_to_boot_otherwise(const store::Machine& failed);

// The message for a VMM with needs_disk_files on a host that has no such disks, for the given reason.
std::string explain_need_for_disk_files(const Driver& driver, std::string_view reason);

// Why snapshots of this machine must compare all of memory here, rather than track writes. Empty if they need
// not. A machine that names no VMM is taken to use fallback_driver().
std::optional<std::string> why_write_tracking_unavailable(const store::Machine& machine);

// A machine, and the program that runs it here.
struct Platform {
  Program program;
  store::Machine machine;
  // The guest kernel that the machine needs, if not the usual one.
  std::string kernel;
};

// Notes in a machine that its guest now runs here, under `program`. The guest's next snapshot depends on both
// the host and the program.
void record_host(store::Machine& machine, const Program& program);

// Why a guest of the machine `saved` cannot be restored where new guests of the same VMM and accelerator get
// `offered`. Empty if it can.
std::optional<std::string> why_not_restorable(const store::Machine& saved, const store::Machine& offered);

class Host {
 public:
  Host(store::Store store, const store::Settings& settings) : store_(std::move(store)), settings_(settings) {}

  // Why guests cannot run on KVM, with the remedy; empty if nothing is known to be in the way.
  [[nodiscard]] std::optional<std::string> why_kvm_unavailable() const;
  // KVM if it is available, and otherwise the emulator.
  [[nodiscard]] const Accelerator& default_accelerator() const { return why_kvm_unavailable() ? kTcg : kKvm; }
  // Why `choose` gave this machine another VMM than the first of drivers(). Empty if it did not.
  [[nodiscard]] std::optional<std::string> why_not_best_vmm(const Preference& preference,
                                                            const store::Machine& machine) const;

  // The platform for a boot. The caller fills in the kernel.
  [[nodiscard]] Platform choose(const Preference& preference, uint32_t cpus, uint64_t memory_bytes) const;
  // The platform for a restore. Throws if this host cannot run that machine, saying why.
  [[nodiscard]] Platform match(const store::Machine& machine) const;

 private:
  [[nodiscard]] std::optional<std::string> why_pvm_unavailable() const;
  [[nodiscard]] std::optional<std::string> why_unavailable(const Accelerator& accelerator) const;
  [[nodiscard]] std::optional<std::string> why_unavailable(const Driver& driver,
                                                           const Accelerator& accelerator,
                                                           const Preference& preference) const;
  [[nodiscard]] const Accelerator& choose_accelerator(const Preference& preference) const;
  [[nodiscard]] const Driver& choose_driver(const Preference& preference, const Accelerator& accelerator,
                                            uint32_t cpus) const;

  store::Store store_;
  const store::Settings& settings_;
};

}  // namespace aenv::vmm
