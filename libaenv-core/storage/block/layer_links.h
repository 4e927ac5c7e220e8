#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "storage/layer/stack.h"

// How the daemon keeps access to layer files whose names may be removed at any time.
namespace aenv::block {

// Makes a hard link to a layer, or a symbolic link if the host does not allow a hard link.
void link_layer(const Path& layer, const Path& link);

// A string that is equal for two lists of the same files, whatever their paths.
std::string identity_of(const std::vector<Path>& layers);

// Lets all the clones of a snapshot share one index and one descriptor per layer. Thread-safe.
class StackCache {
 public:
  std::shared_ptr<const layer::Stack> open(const std::vector<Path>& layers);

 private:
  struct Slot {
    std::mutex opening;  // keeps concurrent clones from each opening the same stack
    std::weak_ptr<const layer::Stack> stack;
  };

  // Keeps concurrent requests from changing `slots_` at once. It is not held while a stack is being opened.
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Slot>> slots_;
};

}  // namespace aenv::block
