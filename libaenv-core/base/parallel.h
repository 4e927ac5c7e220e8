#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>

namespace aenv {

// The number of CPUs of this host, which is at least 1.
unsigned count_cpus();

// Calls `work` with each index from 0 to `count` - 1, in about that order, on up to `threads` threads. After
// a call fails, no more calls start and the stop token asks the running ones to stop. The first failure is
// thrown once they have all returned.
void for_each_in_parallel(size_t count, size_t threads,
                          const std::function<void(size_t, const std::stop_token&)>& work);

}  // namespace aenv
