#pragma once

#include <string>
#include <vector>

#include "base/progress.h"
#include "storage/store/settings.h"

namespace aenv::vm {

enum class Grade { kBest, kWorks, kMissing };
std::string_view to_string(Grade grade);

struct Finding {
  std::string part;
  Grade grade;
  std::string choice;  // what a new VM will use
  std::string advice;  // why it is not the best, and what to do
};

// Grades each part of the host that VMs need, for `aenv doctor`. This runs a trial guest, which takes some
// seconds under emulation.
std::vector<Finding> examine_host(const store::Store& store, const store::Settings& settings,
                                  Progress& progress);

}  // namespace aenv::vm
