#pragma once

#include <optional>
#include <string>
#include <vector>

#include "storage/store/record.h"
#include "storage/store/settings.h"
#include "vmm/program.h"

// Choosing a VMM and an accelerator from what this host has.
namespace aenv::vmm {

// What the user asked for. Empty means the best there is.
struct Preference {
  std::string vmm;
  std::string accel;
  // Why disks cannot be had as devices or files, which is all that Firecracker takes.
  std::optional<std::string> why_disk_files_unavailable;

  static Preference from(const store::Settings& settings);
};
// Any letter case, and "auto" gives empty. Anything else is kUsage.
std::string parse_vmm(std::string_view text);
std::string parse_accel(std::string_view text);

// For messages: the command that installs it.
std::string how_to_get_qemu();
// What to try when a guest has failed to boot on this machine. Empty if it has no alternative.
std::string how_to_boot_otherwise(const store::Machine& failed);

// A machine, and the program that runs it here.
struct Platform {
  Program program;
  store::Machine machine;
  // The guest kernel that it needs, if not the usual one.
  std::string kernel;
};

// Notes in a machine that its guest now runs here, under that program. Its next snapshot depends on both.
void record_host(store::Machine& machine, const Program& program);

// Why a guest of the machine `saved` cannot be restored where new guests of the same VMM and accelerator get
// `offered`. Empty if it can.
std::optional<std::string> why_not_restorable(const store::Machine& saved, const store::Machine& offered);

class Host {
 public:
  Host(store::Store store, const store::Settings& settings) : store_(std::move(store)), settings_(settings) {}

  // Why guests cannot run on KVM, with the remedy; empty if nothing is known to be in the way.
  [[nodiscard]] std::optional<std::string> why_kvm_unavailable() const;
  // The same for Firecracker, given an accelerator that it can use.
  [[nodiscard]] std::optional<std::string> why_firecracker_unavailable(const Preference& preference,
                                                                       std::string_view accel) const;

  // For a boot. The caller fills in the kernel.
  [[nodiscard]] Platform choose(const Preference& preference, uint32_t cpus, uint64_t memory_bytes) const;
  // For a restore. Throws if this host cannot run that machine, saying why.
  [[nodiscard]] Platform match(const store::Machine& machine) const;

 private:
  // These throw, with the remedy, if it is missing or of a version that we cannot drive.
  [[nodiscard]] Program find_qemu() const;
  [[nodiscard]] Program find_firecracker(std::string_view accel) const;
  [[nodiscard]] Path find(const char* name, const char* key, const char* usual,
                          std::string (*remedy)()) const;
  [[nodiscard]] std::optional<std::string> why_pvm_unavailable() const;
  [[nodiscard]] std::string choose_accel(const Preference& preference) const;

  store::Store store_;
  const store::Settings& settings_;
};

}  // namespace aenv::vmm
