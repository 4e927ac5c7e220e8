#pragma once

#include "guest/protocol/session.h"
#include "net/link_target.h"
#include "vm/model/record.h"

namespace aenv::vm {

// The VM at the far end of a link, which is reached through its agent as a command is. So a connection wakes
// the VM, keeps it from counting as idle, and survives its pause. The VM's supervisor knows nothing of links.
class LinkedVm final : public net::LinkTarget {
 public:
  LinkedVm(store::Store store, VmId id) : store_(std::move(store)), id_(std::move(id)) {}

  // Throws if the VM has been removed, has failed or is lost. Returns its record otherwise.
  VmRecord check_exists() const;  // NOLINT(modernize-use-nodiscard): the check is of use by itself

  void check() const override;
  void carry_tcp(uint16_t port, int stream, const std::stop_token& stop) const override;
  void carry_udp(int stream, const std::stop_token& stop) const override;

 private:
  [[nodiscard]] bool agent_has_links() const;
  void carry(std::vector<std::string> words, int stream, const std::stop_token& stop) const;
  // Returns the job's exit status.
  [[nodiscard]] uint32_t run_job(std::vector<std::string> words, const agent::Streams& streams,
                                 const std::stop_token& stop) const;

  const store::Store store_;
  const VmId id_;
};

}  // namespace aenv::vm
