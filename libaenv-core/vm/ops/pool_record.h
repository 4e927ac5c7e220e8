#pragma once

#include "vm/ops/start.h"

// How pools are stored in the state directory. A member is a running VM whose record names the pool. Only the
// member's supervisor can change that record, so the supervisor alone decides which of several starts gets
// the member.
namespace aenv::vm {

struct Pool {
  std::string ref;  // a name, which the pool follows when it moves, or else a whole ID
  uint32_t size = 0;
  VmSpec spec;  // without the fields that a member is given later, or that bypass pools
  // aenv's variables as they were when the pool was set, so that the environment of the job that happens to
  // cause a refill does not affect the new members. They are absent in a pool that was set by release
  // 9e763e8, which did not keep them.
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
// removes the marker before it asks the supervisor, and remove_ready_marker returns false if another process
// removed it first.
std::vector<VmId> list_ready_markers(const store::Store& store, const std::string& ref);
void add_ready_marker(const store::Store& store, const std::string& ref, const VmId& member,
                      const Digest& key);
bool is_ready_for(const store::Store& store, const std::string& ref, const VmId& member, const Digest& key);
bool remove_ready_marker(const store::Store& store, const std::string& ref, const VmId& member);

// Has another process top the pool up, unless one is waiting to do so already.
void refill_in_background(const store::Store& store, const std::string& ref);
// A refill calls this just before it counts the members. A member that leaves later would be missed by that
// count, so from here on refill_in_background starts another refill.
void note_refill_begun(const store::Store& store, const std::string& ref);

// Takes a matching member of a pool for as many of the records as it can, first record first, and adds those
// members to `vms`. Returns the records that got no member.
std::vector<VmRecord> take_from_pools(const store::Store& store, std::vector<VmRecord> records,
                                      const LaunchPlan& plan, NewVms& vms);

}  // namespace aenv::vm
