#pragma once

#include "matrix/result.h"
#include "service/vm_info.h"

// Writes the commands that lead a user into a failed cell, quoted for a POSIX shell.
namespace aenv::matrix {

// What those commands must repeat of the command line that ran the matrix.
struct RepeatedOptions {
  std::vector<std::string> for_this_host;  // for every command on this machine, such as --state-dir
};

void note_kept_vm(Remains& remains, const service::VmInfo& vm, const RepeatedOptions& options);
// A snapshot keeps neither the network mode of its VM nor the links, so the commands give those again.
void note_snapshot(Remains& remains, const std::string& name, const service::VmInfo& vm, bool had_network,
                   const RepeatedOptions& options);

}  // namespace aenv::matrix
