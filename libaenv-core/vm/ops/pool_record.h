#pragma once

#include "vm/ops/start.h"

// Pools as the state directory has them. A member is a running VM whose record names the pool. Only its
// supervisor can change that, so it alone decides which of several starts gets it.
namespace aenv::vm {

struct Pool {
  std::string ref;  // a name, which the pool follows when it moves, or else a whole ID
  uint32_t size = 0;
  VmSpec spec;  // without the fields that a member is given later, or that bypass pools
  // aenv's variables as they were when the pool was set, so that no job that causes a refill shapes the new
  // members. Absent in a pool that was set by release 9e763e8, which did not keep them.
  std::optional<Environment> variables;
};

std::optional<Pool> find_pool(const store::Store& store, const std::string& ref);
std::vector<Pool> list_pools(const store::Store& store);
void write_pool(const store::Store& store, const Pool& pool);
void discard_pool(const store::Store& store, const std::string& ref);
// The image or snapshot that the pool's REF means now. Empty if that REF has been removed.
std::optional<store::RecordId> source_of(const store::Store& store, const Pool& pool);

// A digest of the record and the plan, without what a member is given when it is taken, and of the privileges
// that decide how this process could confine and connect a VM. A new field of the record or the plan becomes
// part of the key with no change here.
Digest pool_key(VmRecord record, LaunchPlan plan);

// A ready marker is a file that says that a start may take a member, and holds the member's key. A start
// removes the marker before it asks the supervisor, and the removal gives false if another process came
// first.
std::vector<VmId> list_ready_markers(const store::Store& store, const std::string& ref);
void add_ready_marker(const store::Store& store, const std::string& ref, const VmId& member,
                      const Digest& key);
bool is_ready_for(const store::Store& store, const std::string& ref, const VmId& member, const Digest& key);
bool remove_ready_marker(const store::Store& store, const std::string& ref, const VmId& member);

// Has another process top the pool up, unless one is waiting to do so already.
void refill_in_background(const store::Store& store, const std::string& ref);
// For a refill that is about to count the members: any gap that opens from here on needs another refill.
void note_refill_begun(const store::Store& store, const std::string& ref);

// Gives as many of the records as it can to members that fit them, from the front, and returns the rest.
std::vector<VmRecord> take_from_pools(const store::Store& store, std::vector<VmRecord> records,
                                      const LaunchPlan& plan, NewVms& vms);

}  // namespace aenv::vm
