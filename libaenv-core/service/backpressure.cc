#include "service/backpressure.h"

#include "base/error.h"

namespace aenv::service {

void Backpressure::leave(bool made_room) {
  const std::lock_guard lock(mutex_);
  --under_way_;
  ended_ += made_room ? 1 : 0;
  changed_.notify_all();
}

Backpressure::Slot Backpressure::enter(const std::function<void()>& start) {
  for (std::unique_lock lock(mutex_);;) {
    const uint64_t ended_before = ended_;
    ++under_way_;
    lock.unlock();
    try {
      ScopeExit undo([&] { leave(false); });
      start();
      undo.dismiss();
      return {nullptr, [this](void*) { leave(true); }};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kOverloaded) throw;
      lock.lock();
      changed_.wait(lock, [&] { return ended_ != ended_before || under_way_ == 0; });
      if (ended_ == ended_before) throw;
    }
  }
}

}  // namespace aenv::service
