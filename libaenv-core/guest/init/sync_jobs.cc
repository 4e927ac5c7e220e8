#include "guest/init/sync_jobs.h"

#include "base/error.h"

namespace aenv::guest {

int run_sync_job(const std::vector<std::string>& words) {
  fail(ErrorCode::kUsage, "the job '{}' does not take these operands", words.at(0));
}

}  // namespace aenv::guest
