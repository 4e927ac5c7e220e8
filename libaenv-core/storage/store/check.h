#pragma once

#include <functional>

#include "base/progress.h"
#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::store {

struct Problem {
  Path path;
  std::string message;
  // What cannot be used because of this problem, such as "image 5f70bf18a086 (ready)", "vm 9c1d...".
  std::vector<std::string> affects;
  // What repair did about this problem, if anything.
  std::string action;
  // Whether the repair fully solved the problem, because everything that it affected can be made again.
  bool solved = false;
};

struct CheckOptions {
  bool read_layers = true;  // if false, only the layers' presence and sizes are checked
  // Clears debris, drops caches that depend on damaged layers, and moves damaged files to damaged/, where
  // they are kept. Pulling an image again then puts intact files in their place.
  bool repair = false;
  // The published layers that the VM with this ID needs.
  std::function<LayerList(const std::string&)> layers_of_vm;
};

struct CheckResult {
  std::vector<Problem> problems;
  std::vector<Path> debris;  // harmless leftover files, which a repair removes
  size_t records = 0;
  size_t layers = 0;
};

// Checks the state directory, as `aenv-store fsck` does. Any other command may run at the same time.
CheckResult check(const Store& store, const CheckOptions& options, Progress& progress);

}  // namespace aenv::store
