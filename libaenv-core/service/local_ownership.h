#pragma once

#include "service/ownership.h"

namespace aenv::service {

// Ownership on a host that is in no cluster. An idempotency key is a file in api/requests/ that holds its
// VM's ID.
class LocalOwnership final : public Ownership {
 public:
  explicit LocalOwnership(store::Store store) : store_(std::move(store)) {}

  std::optional<vm::VmId> find(const std::string& word) override { return vm::try_resolve_vm(store_, word); }
  void settle(const vm::VmId& /*id*/) override {}
  void erase_released(std::vector<vm::VmRecord>& /*records*/) override {}
  std::unique_ptr<Reservation> reserve(const RequestKey& key) override;
  std::optional<vm::VmId> add(const std::vector<vm::VmId>& ids, const RequestKey& key) override;
  // The returned lock holds nothing. Outside a cluster the VM's own lock file gives enough exclusion, and a
  // mutex here would make a removal wait for a resume that hangs.
  VmLock lock(const vm::VmId& id) override { return VmLock(id); }
  void note_pause(const VmLock& /*lock*/) override {}
  void note_change(const VmLock& /*lock*/) override {}
  void claim(const VmLock& /*lock*/) override {}
  void remove(const std::vector<vm::VmId>& ids, Progress& progress) override;
  bool claim_volume(const std::string& /*name*/) override { return true; }
  void release_volume(const std::string& /*name*/) override {}

  // Removes the keys whose VMs have gone, and returns how many keys stay.
  size_t remove_unused_keys();

 private:
  class KeyReservation;

  [[nodiscard]] Path key_file(const std::string& hash) const { return store_.api() / "requests" / hash; }
  // Call this once for each request. It runs remove_unused_keys so seldom that the amortized cost of a
  // request is constant.
  void tidy_keys();

  const store::Store store_;
  std::mutex tidy_mutex_;  // keeps two requests from scanning the keys at once
  size_t requests_until_tidy_ = 0;
};

}  // namespace aenv::service
