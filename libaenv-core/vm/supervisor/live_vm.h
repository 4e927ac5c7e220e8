#pragma once

#include <memory>

#include "guest/protocol/link.h"
#include "vm/supervisor/console.h"
#include "vm/supervisor/exports.h"
#include "vm/supervisor/vm_network.h"
#include "vm/supervisor/writeback_watch.h"

namespace aenv::vm {

// A guest that is running, inside its supervisor. It keeps `record` up to date, and leaves storing it to the
// caller.
class LiveVm {
 public:
  // Returns when the guest can run a command.
  LiveVm(const store::Store& store, const VmFolder& folder, VmRecord& record, const LaunchPlan& plan);

  // Sends the guest its hostname, ID and metadata again, as the record now has them.
  void renew_identity();
  // Watches the exports anew, which also tells the block daemon this process's present access to the sources
  // of remote layers. A pool's member gets new access when it is taken.
  void renew_watch();
  [[nodiscard]] Clock::time_point last_client() const { return link_.last_client(); }
  VmNetwork& network() { return network_; }

  void sync_guest();
  struct Cut {
    double pause_ms = 0;
    std::optional<SealedLayer> hashed;  // the new layer of memory, with its file and its digest
  };
  struct CutOptions {
    bool sync_guest = false;   // the guest first writes out its files
    bool hash_memory = false;  // the new layer of memory is hashed while it is written
    // For a pause. This function is called once the checkpoint is whole, and the guest runs again only if the
    // function throws.
    std::function<void()> while_stopped;
  };
  // Brings the record's checkpoint up to this instant. If that fails, the guest runs on as it was.
  Cut cut(const CutOptions& options);
  // Seals the disks alone, under the running guest, and reads none of its memory.
  void cut_disks(const std::string& created_by);
  // Adds to the checkpoint the disk layers that a failed cut had already sealed.
  void finish_cut() { exports_.finish_cut(record_.checkpoint); }
  // After a cut that could not reach the agent again, no command gets through until `thaw_agent` succeeds.
  [[nodiscard]] bool is_frozen() const { return frozen_; }
  void thaw_agent();
  // Merges stacks that have grown too deep.
  void compact();

  // Descriptors that poll readable when `failure` should be called.
  [[nodiscard]] std::vector<int> failure_fds() const;
  // Returns why the guest has failed, or nothing if it has not. If there is a failure, this also ends the
  // VMM.
  std::optional<std::string> failure();

 private:
  void launch(const LaunchPlan& plan, const vmm::Program& program);
  void set_up_disks(const LaunchPlan& plan);
  void run_builtin(std::string_view doing, std::vector<std::string> words);
  void trim_disks(bool required);
  // Ends the VMM, and returns the last output of the VMM or the guest.
  std::string end_vmm();

  const VmFolder& folder_;
  VmRecord& record_;
  VmNetwork network_;
  Exports exports_;
  std::optional<WritebackWatch> writeback_;
  ConsoleLog console_;
  std::unique_ptr<vmm::Vmm> vmm_;
  agent::Link link_;
  std::optional<block::Watch> watch_;
  std::optional<std::string> failure_;
  bool frozen_ = false;
};

}  // namespace aenv::vm
