#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace aenv {

unsigned count_cpus() { return std::max(std::thread::hardware_concurrency(), 1U); }

void for_each_in_parallel(size_t count, size_t threads,
                          const std::function<void(size_t, const std::stop_token&)>& work) {
  std::atomic<size_t> next = 0;
  std::stop_source stop;
  std::exception_ptr failure;
  const auto run_worker = [&] {
    try {
      for (size_t index = next++; index < count && !stop.stop_requested(); index = next++) {
        work(index, stop.get_token());
      }
    } catch (...) {
      if (stop.request_stop()) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> others;
    while (others.size() + 1 < std::min(count, threads)) others.emplace_back(run_worker);
    run_worker();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace aenv
