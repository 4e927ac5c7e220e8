#pragma once

#include "vm/ops/pool_record.h"

// Keeping clones restored and waiting.
namespace aenv::vm {

// The `ref` of the pool that a user's argument names, whether or not that pool exists.
std::string pool_ref_of(const store::Store& store, const std::string& word);

// Makes or changes a pool, and returns once it is full. A size of 0 removes the pool. After a failure the
// pool keeps its earlier size and options.
void set_pool(const store::Store& store, const store::Settings& settings, Pool pool, Progress& progress);
// Replaces the members that are taken, dead, or no longer what a start with the pool's options would get.
void fill_pool(const store::Store& store, const std::string& ref, Progress& progress);

// Removes the members that no start could ever take, as when their pool's name has moved or gone.
void retire_useless_members(const store::Store& store);

// The members that a start could take now.
std::vector<VmId> ready_members(const store::Store& store, const Pool& pool);

}  // namespace aenv::vm
