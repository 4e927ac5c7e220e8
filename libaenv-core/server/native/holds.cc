#include "server/native/holds.h"

#include <thread>

#include "service/lifecycle.h"

namespace aenv::server {
namespace {

constexpr Milliseconds kCheckInterval{250};

struct Hold {
  vm::NewVms vm;
  Milliseconds term;
  Deadline end;
  bool is_ending = false;
};

struct Holds {
  std::mutex mutex;
  std::map<vm::VmId, Hold> all;
  bool is_watched = false;
};

// Like the ties themselves, they belong to the process. It is never destroyed, since a thread may be using
// it.
Holds& holds() {
  static Holds& instance = *new Holds;
  return instance;
}

// The mutex is held.
auto find_hold(const vm::VmId& id) {
  const auto found = holds().all.find(id);
  if (found != holds().all.end() && found->second.is_ending)
    fail(ErrorKind::kNotFound, "VM {} has been removed, since its node lost touch with the command",
         id.text());
  return found;
}

// Empty once nothing is held, and the watch has then ended.
std::optional<std::vector<vm::VmId>> take_overdue() {
  const std::lock_guard lock(holds().mutex);
  holds().is_watched = !holds().all.empty();
  if (!holds().is_watched) return std::nullopt;
  std::vector<vm::VmId> ids;
  for (auto& [id, hold] : holds().all) {
    hold.is_ending = hold.end.passed();
    if (hold.is_ending) ids.push_back(id);
  }
  return ids;
}

void watch(Node& node) {
  while (const auto overdue = take_overdue()) {
    for (const vm::VmId& id : *overdue) {
      try {
        // It may have moved, and is then no longer ours to remove.
        if (path_exists(vm::VmFolder(node.store, id).path())) remove_sandbox(node, id, node.log);
      } catch (const std::exception& error) {
        node.log.warn(error.what());
      }
      forget_hold(id);
    }
    std::this_thread::sleep_for(kCheckInterval);
  }
}

}  // namespace

void hold_vm(Node& node, vm::NewVms vm, Milliseconds term) {
  const vm::VmId id = vm.ids().at(0);
  const std::lock_guard lock(holds().mutex);
  if (!holds().is_watched) std::thread(watch, std::ref(node)).detach();
  holds().is_watched = true;
  holds().all.emplace(id, Hold{std::move(vm), term, Deadline::after(term)});
}

void renew_hold(const vm::VmId& id) {
  const std::lock_guard lock(holds().mutex);
  if (const auto found = find_hold(id); found != holds().all.end())
    found->second.end = Deadline::after(found->second.term);
}

void keep_held(const vm::VmId& id) {
  std::unique_lock lock(holds().mutex);
  if (find_hold(id) == holds().all.end()) return;
  auto held = holds().all.extract(id);
  lock.unlock();
  held.mapped().vm.keep();
}

void forget_hold(const vm::VmId& id) {
  std::unique_lock lock(holds().mutex);
  const auto held = holds().all.extract(id);
  lock.unlock();
}

}  // namespace aenv::server
