#pragma once

#include "base/progress.h"
#include "base/timeline.h"
#include "vm/model/launch_plan.h"
#include "vm/model/record.h"

namespace aenv::vm {

// Starts a supervisor for a VM whose lock the caller holds, and hands the lock on. Returns the socket on
// which the supervisor will reply.
UniqueFd spawn_supervisor(const store::Store& store, const VmRecord& record, FileLock lock,
                          const LaunchPlan& plan);
// Waits until the supervisor's guest is up, or throws its error. Returns the steps that it took, for a
// Timeline.
std::vector<Timeline::Step> await_supervisor(int socket);

// Whether a supervisor's error is that the VMM refused the machine or ended, or that the guest did not
// answer.
bool is_guest_failure(const Error& error);

// VMs that were started together. Unless they are kept, they are removed when this object or this process
// ends.
class NewVms {
 public:
  explicit NewVms(store::Store store) : store_(std::move(store)) {}
  NewVms(NewVms&&) = default;
  NewVms& operator=(NewVms&&) = delete;
  ~NewVms();

  // Starts one VM for each record, several at a time, and returns when all can run commands. The records'
  // unpublished layers are the workspace's, and all have the same checkpoint.
  void start(const store::Workspace& workspace, const std::vector<VmRecord>& records, const LaunchPlan& plan,
             Progress& progress);

  // Takes a member out of its pool, and turns it into the VM that `record` describes. The member keeps its
  // own ID. Returns false if the member is gone, damaged or taken.
  bool adopt(const VmId& member, const VmRecord& record);

  // Takes over one service of each of these VMs, in their order. Services are kept and removed with them.
  void add_services(NewVms services);

  // The IDs of the VMs, without their services.
  [[nodiscard]] std::vector<VmId> ids() const;
  [[nodiscard]] std::vector<VmId> service_ids() const;
  // Hands each VM, with its services, to an object of its own, so that each can be kept or removed by itself.
  std::vector<NewVms> split();
  // On return the VMs outlast this process and a power cut, so their IDs may be printed.
  void keep();
  // Lets go of the VMs without keeping them. The supervisor of any that still exists then removes it.
  void abandon() { vms_.clear(); }
  // Keeps only the services, which from then on go only if their owners do.
  void keep_services();

 private:
  struct Started {
    VmId id;
    UniqueFd socket;
    FileLock owner_lock;
    std::string name;
    std::optional<VmId> service_of;
  };

  void begin(const store::Workspace& workspace, const VmRecord& record, const LaunchPlan& plan);

  store::Store store_;
  std::vector<Started> vms_;
};

}  // namespace aenv::vm
