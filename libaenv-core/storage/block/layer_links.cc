#include "storage/block/layer_links.h"

#include <sys/stat.h>

#include "base/error.h"

namespace aenv::block {

void link_layer(const Path& layer, const Path& link) {
  if (::linkat(AT_FDCWD, layer.c_str(), AT_FDCWD, link.c_str(), AT_SYMLINK_FOLLOW) == 0) return;
  if (errno == EXDEV || errno == EPERM || errno == EMLINK || errno == EOPNOTSUPP) {
    std::error_code ignored;
    const Path target = std::filesystem::canonical(layer, ignored);
    if (::symlink(target.c_str(), link.c_str()) == 0) return;
  }
  fail_errno("linking {} to {}", layer.native(), link.native());
}

std::string identity_of(const std::vector<Path>& layers) {
  std::string identity;
  for (const Path& layer : layers) {
    struct stat status {};
    if (::stat(layer.c_str(), &status) != 0) fail_errno("{}", layer.native());
    // The size and the modification time are included so that the identity changes if someone overwrites the
    // file.
    identity += fmt::format("{}:{}:{}:{}.{} ", status.st_dev, status.st_ino, status.st_size,
                            status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  return identity;
}

std::shared_ptr<const layer::Stack> StackCache::open(const std::vector<Path>& layers) {
  const std::string identity = identity_of(layers);
  std::shared_ptr<Slot> slot;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(slots_, [](const auto& entry) {
      if (entry.second.use_count() > 1) return false;
      const std::scoped_lock unused(entry.second->opening);
      return entry.second->stack.expired();
    });
    std::shared_ptr<Slot>& entry = slots_[identity];
    if (!entry) entry = std::make_shared<Slot>();
    slot = entry;
  }
  const std::scoped_lock opening(slot->opening);
  std::shared_ptr<const layer::Stack> stack = slot->stack.lock();
  if (!stack) {
    stack = std::make_shared<const layer::Stack>(layer::Stack::open(layers));
    slot->stack = stack;
  }
  return stack;
}

}  // namespace aenv::block
