#pragma once

#include <string>
#include <vector>

namespace aenv::guest {

// Runs the job `sync-tree ...`, whose name is the first of `words`. Returns an exit status.
int run_sync_job(const std::vector<std::string>& words);

}  // namespace aenv::guest
