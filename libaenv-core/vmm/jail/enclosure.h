#pragma once

#include <string>

#include "base/process.h"
#include "vmm/jail/confinement.h"
#include "vmm/jail/control_group.h"
#include "vmm/jail/jail.h"

namespace aenv::vmm {

// The files that a VMM works with, and the namespaces, filters and limits that confine it as far as the host
// allows; aenv-security(7) has the model. The VMM reaches every file by a short relative name, so that no
// host path, however long or oddly spelt, enters its options or its snapshots. This object must outlive the
// VMM's process.
class Enclosure {
 public:
  // The guest that the VMM will run, which decides the VMM's limits.
  struct GuestNeeds {
    uint32_t cpus = 1;
    uint64_t memory_bytes = 0;
    bool needs_kvm = false;
  };

  // Replaces whatever an earlier VMM left in `folder`.
  Enclosure(Path folder, const GuestNeeds& guest, Isolation required);

  // Makes a file, device or folder of the host's appear as `name`.
  void expose(const std::string& name, const Path& host_path, Access access);
  // Exposes, read-only, a file that other VMs use too. A VMM that nothing confines gets a copy.
  void expose_shared(const std::string& name, const Path& host_path);
  void add_file(const std::string& name, std::string_view content);
  // Adds an empty file in memory, which the VMM may fill. A VMM that has such a file may also bind sockets.
  void add_scratch(const std::string& name, uint64_t max_bytes);
  // Lets the VMM read this folder of its installation, such as the one with its firmware. The path is
  // relative to the installation's prefix.
  void add_data_folder(Path folder) { data_folders_.push_back(std::move(folder)); }
  // Asks for a TAP device, which the VMM gets only if it has a network namespace of its own.
  void add_tap();
  // Needed by a program that signals its threads with tkill(2), as musl does. A seccomp filter cannot tell
  // those threads from other processes.
  void allow_tkill() { needs_tkill_ = true; }

  // Starts the VMM, and may be called only once. Fails unless the host can confine the VMM as far as is
  // required.
  [[nodiscard]] Child spawn(SpawnOptions options);

  [[nodiscard]] const Confinement& confinement() const { return confinement_; }
  // Whether the VMM may call connect(2). If not, it must be handed its connections as descriptors.
  [[nodiscard]] bool may_connect() const { return may_connect_; }
  [[nodiscard]] bool has_tap() const { return has_tap_; }
  // The path by which this process reaches one of the VMM's scratch files or sockets. Open the file before
  // the guest runs and keep it open: from then on the VMM may be hostile, and put a link in its place.
  [[nodiscard]] Path path_of(const std::string& name) const;

 private:
  struct Outcome;
  Child start(SpawnOptions options, const Jail* jail, int landlock_rules, Outcome& outcome) const;
  std::optional<Child> start_jailed(const SpawnOptions& options, Outcome& outcome);
  SpawnOptions link_files_into_folder(SpawnOptions options);
  Child start_with_landlock(const SpawnOptions& options, Outcome& outcome);
  void describe_limits(const Outcome& outcome);
  void check_and_describe_safeguards();

  const Path folder_;
  const Isolation required_;
  CgroupLimits limits_;
  View view_;
  std::vector<Path> data_folders_;
  std::vector<Path> scratch_files_;
  uint64_t scratch_bytes_ = 0;
  bool wants_tap_ = false;
  bool needs_tkill_ = false;

  std::optional<ControlGroup> control_group_;
  bool has_tap_ = false;
  bool may_connect_ = true;
  std::map<Safeguard, std::string> shortfalls_;  // what the VMM goes without, and why
  Path working_folder_;
  std::map<std::string, UniqueFd> unjailed_scratch_;
  Confinement confinement_;
};

// Removes what an enclosure has left outside its folder, if its owner was killed.
void clear_enclosure(const Path& folder);

}  // namespace aenv::vmm
