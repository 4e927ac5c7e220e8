#pragma once

#include "cli/command.h"
#include "service/host_copies.h"

namespace aenv::cli {

// --copy and --exclude.
std::vector<Option> copy_options();
// Returns the value for StartRequest::copies, which is null without --copy.
std::shared_ptr<service::HostCopies> parse_copies(const Args& args);

}  // namespace aenv::cli
