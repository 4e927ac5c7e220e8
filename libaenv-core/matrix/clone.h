#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "guest/protocol/messages.h"
#include "matrix/result.h"
#include "service/vm_service.h"

namespace aenv::matrix {

// Why a cell's command did not pass.
struct CommandFailure {
  std::string reason;
  std::optional<Cause::Kind> kind;  // set if the command did not end by itself
};

// The VM in which one attempt at a cell runs. The VM is removed when this object is destroyed or this process
// ends. It is also removed as soon as a stop is requested during `run` or `use`, which then throws.
class Clone {
 public:
  Clone(service::VmService& service, std::unique_ptr<service::NewVms> vm);

  [[nodiscard]] const vm::Guest& guest() const { return guest_; }
  [[nodiscard]] const vm::VmId& id() const { return guest_.id; }
  // Returns nullopt once the VM has been removed, by us or by anyone else.
  [[nodiscard]] std::optional<service::VmInfo> describe() const;

  // Runs a command that has its defaults already. Its stdout and stderr go to `log`, and advance `progress`.
  // Returns nullopt if the command passed. Any failure that is not the command's or its guest's is thrown.
  std::optional<CommandFailure> run(const agent::Run& command, int log, Progress& progress,
                                    const std::stop_token& stop);
  // Runs `work`, which talks to the guest and advances the Progress that it gets. Returns why the guest could
  // not do its part, or nullopt on success. A guest that stays silent for too long is removed.
  std::optional<std::string> use(const std::function<void(Progress&)>& work, const std::stop_token& stop);

  // Removes the VM. Unlike the destructor, this reports failures, such as one to save a volume.
  void remove(Progress& progress);
  std::unique_ptr<service::NewVms> release() { return std::move(vm_); }

 private:
  // Runs `work`, which waits for the guest, and meanwhile polls `should_end`. If that returns true, it
  // removes the VM, which ends the wait in `work`.
  void await(const std::function<void()>& work, const std::function<bool()>& should_end);
  // Returns why the VM no longer runs, if it has died or its time to live has run out.
  [[nodiscard]] std::optional<CommandFailure> why_ended() const;

  service::VmService& service_;
  std::unique_ptr<service::NewVms> vm_;
  vm::Guest guest_;
  vm::Lifetime lifetime_;
  Deadline expiry_ = Deadline::never();
};

}  // namespace aenv::matrix
