#pragma once

#include "cli/command.h"
#include "service/host_copies.h"

namespace aenv::cli {

// --copy and --exclude.
std::vector<Option> copy_options();
// Returns the value for StartRequest::copies, which is null without --copy. The files are to belong to the
// --user of a command that has that option. The host paths of `left_out`, such as the command's own reports,
// are not copied.
std::shared_ptr<service::HostCopies> parse_copies(const Args& args, const std::vector<Path>& left_out = {});

Option exclude_option();
// The patterns of --exclude for a copy to or from `host_path`. They also leave out the state directory,
// and any file that takes this process's stdout or stderr.
guest::Exclusions parse_exclusions(const Args& args, const std::optional<Path>& host_path);

// The operands SRC and DST of `cp` and `sync`, of which at least one is in a VM.
struct CopyEnds {
  vm::Place source;
  vm::Place destination;
  DiskReserve reserve;  // of the host's disk

  [[nodiscard]] const vm::VmId& vm() const { return (source.vm ? source : destination).vm.value().id; }
};
CopyEnds parse_copy_ends(const Args& args);
// Offers files, and "VM:" for each VM.
Completion complete_places();

}  // namespace aenv::cli
