#pragma once

#include <string>

#include "base/process.h"
#include "storage/store/record.h"
#include "vmm/confinement.h"
#include "vmm/control_group.h"
#include "vmm/jail.h"
#include "vmm/vmm.h"

namespace aenv::vmm {

// What a VMM works in, and is confined to as far as the host allows; aenv-security(7) has the model. The VMM
// reaches every file by a short relative name, so that no host path, however long or oddly spelt, enters its
// options or its snapshots. This object must outlive the process.
class Enclosure {
 public:
  // Replaces whatever an earlier VMM left in `folder`.
  Enclosure(Path folder, const store::Machine& machine, Isolation required);

  // Makes a file, device or folder of the host's appear as `name`.
  void expose(const std::string& name, const Path& host_path, Access access);
  // For a file that other VMs use too. A VMM that nothing confines gets a copy.
  void expose_shared(const std::string& name, const Path& host_path);
  void add_file(const std::string& name, std::string_view content);
  // An empty file in memory, which the VMM may fill. It may then make sockets too.
  void add_scratch(const std::string& name, uint64_t max_bytes);
  // Asks for a TAP device, which there can be only in a network namespace.
  void add_tap();
  // For a program that signals its threads with tkill(2), as musl does. A seccomp filter cannot tell those
  // threads from other processes.
  void allow_tkill() { needs_tkill_ = true; }

  // Call it once. It fails unless the host can confine the VMM as far as is required.
  [[nodiscard]] Child spawn(SpawnOptions options);

  [[nodiscard]] const Confinement& confinement() const { return confinement_; }
  // If not, the VMM must be handed its connections as descriptors.
  [[nodiscard]] bool may_connect() const { return may_connect_; }
  [[nodiscard]] bool has_tap() const { return has_tap_; }
  // Our way to a scratch file or socket of the VMM's. Open it before the guest runs and keep it open: from
  // then on the VMM may be hostile, and put a link in its place.
  [[nodiscard]] Path path_of(const std::string& name) const;

 private:
  struct Outcome;
  Child start(SpawnOptions options, const Jail* jail, int landlock_rules, Outcome& outcome) const;
  std::optional<Child> start_jailed(const SpawnOptions& options, Outcome& outcome);
  SpawnOptions furnish_in_place(SpawnOptions options);
  Child start_with_landlock(const SpawnOptions& options, Outcome& outcome);
  void describe_limits(const Outcome& outcome);
  void describe_safeguards();

  const Path folder_;
  const Isolation required_;
  Allowance allowance_;
  View view_;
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

// The block daemon refuses every write to the memory that it serves. A plain file has only the enclosure to
// protect it.
void expose_memory(Enclosure& enclosure, const std::string& name, const Restore& restore);

// Removes what an enclosure has left outside its folder, if its owner was killed.
void clear_enclosure(const Path& folder);

}  // namespace aenv::vmm
