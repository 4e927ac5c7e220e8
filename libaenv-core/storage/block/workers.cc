#include "storage/block/workers.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

namespace aenv::block {

struct Workers::Queue {
  std::mutex mutex;  // keeps a thread from exiting as idle just as a job is queued for it
  std::condition_variable filled;
  std::deque<std::function<void()>> jobs;
  unsigned max_threads = 0;
  unsigned threads = 0;
  unsigned waiting = 0;

  void work(std::chrono::seconds idle_timeout) {
    std::unique_lock lock(mutex);
    for (;;) {
      ++waiting;
      const bool has_job = filled.wait_for(lock, idle_timeout, [this] { return !jobs.empty(); });
      --waiting;
      if (!has_job) break;
      std::function<void()> job = std::move(jobs.front());
      jobs.pop_front();
      lock.unlock();
      job();
      job = nullptr;
      lock.lock();
    }
    --threads;
  }
};

Workers::Workers(unsigned max_threads) : queue_(std::make_shared<Queue>()) {
  queue_->max_threads = max_threads;
}

void Workers::run(std::function<void()> job) {
  std::unique_lock lock(queue_->mutex);
  queue_->jobs.push_back(std::move(job));
  if (queue_->jobs.size() <= queue_->waiting || queue_->threads >= queue_->max_threads) {
    lock.unlock();
    queue_->filled.notify_one();
    return;
  }
  ++queue_->threads;
  lock.unlock();
  try {
    std::thread([queue = queue_] { queue->work(std::chrono::seconds(2)); }).detach();
  } catch (const std::system_error&) {
    // The host cannot start another thread, so run the job on this one.
    queue_->work(std::chrono::seconds(0));
  }
}

}  // namespace aenv::block
