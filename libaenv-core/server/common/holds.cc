#include "server/common/holds.h"

#include "base/stoppable_sleep.h"

namespace aenv::server {

void Holds::add(std::unique_ptr<service::NewVms> vm, Milliseconds term) {
  const vm::VmId id = vm->ids().at(0);
  const std::lock_guard lock(mutex_);
  // The thread starts here, not in the constructor, so that it inherits the signal mask that the server sets
  // before serving.
  if (!watcher_.joinable()) watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  holds_.emplace(id, Hold{std::move(vm), term, Deadline::after(term)});
  not_empty_.notify_all();
}

Holds::Hold* Holds::find_live(const vm::VmId& id) {
  const auto found = holds_.find(id);
  if (found == holds_.end()) return nullptr;
  if (!found->second.vm)
    fail(ErrorCode::kNotFound, "VM {} has been removed, since its node lost touch with the command",
         id.text());
  return &found->second;
}

void Holds::renew(const vm::VmId& id) {
  const std::lock_guard lock(mutex_);
  if (Hold* hold = find_live(id)) hold->end = Deadline::after(hold->term);
}

void Holds::keep(const vm::VmId& id) {
  std::unique_lock lock(mutex_);
  if (find_live(id) == nullptr) return;
  const auto held = holds_.extract(id);
  lock.unlock();
  held.mapped().vm->keep();
}

std::unique_ptr<service::NewVms> Holds::take(const vm::VmId& id) {
  const std::lock_guard lock(mutex_);
  const auto held = holds_.extract(id);
  return held ? std::move(held.mapped().vm) : nullptr;
}

std::vector<std::unique_ptr<service::NewVms>> Holds::take_overdue() {
  std::vector<std::unique_ptr<service::NewVms>> overdue;
  const std::lock_guard lock(mutex_);
  for (auto& [id, hold] : holds_) {
    if (hold.vm && hold.end.passed()) overdue.push_back(std::move(hold.vm));
  }
  return overdue;
}

void Holds::watch(const std::stop_token& stop) {
  constexpr Milliseconds kCheckInterval{250};
  while (sleep_until(Clock::now() + kCheckInterval, stop)) {
    for (const auto& vm : take_overdue()) {
      try {
        vm->remove(log_);
      } catch (const std::exception& error) {
        log_.warn(error.what());
      }
    }
    std::unique_lock lock(mutex_);
    std::erase_if(holds_, [](const auto& entry) { return !entry.second.vm; });
    not_empty_.wait(lock, stop, [&] { return !holds_.empty(); });
  }
}

}  // namespace aenv::server
