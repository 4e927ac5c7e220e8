#pragma once

#include <string>

#include "base/process.h"
#include "store/record.h"
#include "vmm/confinement.h"
#include "vmm/control_group.h"
#include "vmm/jail.h"

namespace aenv::vmm {

// What a VMM works in, and is confined to as far as the host allows; aenv-security(7) has the model. The VMM
// reaches every file by a short relative name, so that no host path, however long or oddly spelt, enters its
// options or its snapshots. This object must outlive the process.
class Enclosure {
 public:
  // Replaces whatever an earlier VMM left in `folder`.
  Enclosure(Path folder, const store::Machine& machine, Strictness strictness);

  // Makes a file, device or folder of the host's appear as `name`.
  void expose(const std::string& name, const Path& host_path, Access access);
  void add_file(const std::string& name, std::string_view content);
  // An empty file in memory, which the VMM may fill. It may then make sockets too.
  void add_scratch(const std::string& name, uint64_t most_bytes);
  // Asks for a TAP device, which there can be only in a network namespace.
  void add_tap();

  // Call it once.
  [[nodiscard]] Child spawn(SpawnOptions options);

  [[nodiscard]] const Confinement& confinement() const { return confinement_; }
  [[nodiscard]] bool has_tap() const { return has_tap_; }
  // Our way to a scratch file or socket of the VMM's. Open it before the guest runs and keep it open: from
  // then on the VMM may be hostile, and put a link in its place.
  [[nodiscard]] Path path_of(const std::string& name) const;

 private:
  struct Outcome;
  Child start(SpawnOptions options, const Jail* jail, int landlock_rules, Outcome& outcome) const;
  std::optional<Child> start_jailed(const SpawnOptions& options, Outcome& outcome);
  Child start_in_place(SpawnOptions options, Outcome& outcome);
  void describe_limits(const Outcome& outcome);

  const Path folder_;
  const Strictness strictness_;
  Allowance allowance_;
  View view_;
  std::vector<Path> scratch_files_;
  uint64_t scratch_bytes_ = 0;
  bool wants_tap_ = false;

  std::optional<ControlGroup> control_group_;
  bool has_tap_ = false;
  Path working_folder_;
  std::map<std::string, UniqueFd> unjailed_scratch_;
  Confinement confinement_;
};

// Removes what an enclosure has left outside its folder, if its owner was killed.
void clear_enclosure(const Path& folder);

}  // namespace aenv::vmm
