#pragma once

#include <string>
#include <vector>

#include "base/environment.h"
#include "base/file.h"
#include "image/repo/transfer.h"

namespace aenv::repo {

struct HelperResult {
  int status = 0;
  std::string output;  // holds secrets, so no message may quote it
  std::string errors;
};

// Runs a program that prints a login or a key, with no other variables than `environment`. After a minute, or
// when `limit` runs out, the program is killed and kRetry is thrown. If it prints over 1 MiB, it is killed
// and kDamaged is thrown.
HelperResult run_credential_helper(const Path& program, std::vector<std::string> arguments,
                                   std::string_view input, const Environment& environment,
                                   const TransferLimit& limit);

}  // namespace aenv::repo
