#include "service/local_ownership.h"

#include "service/hidden.h"
#include "vm/ops/removal.h"

namespace aenv::service {

// Holds the lock on a key's file. A second attempt with that key waits for the lock, and then finds the VM
// that the first attempt started.
class LocalOwnership::KeyReservation final : public Reservation {
 public:
  KeyReservation(LocalOwnership& ownership, FileLock lock) : ownership_(ownership), lock_(std::move(lock)) {}
  ~KeyReservation() override {
    lock_.reset();
    const ScopeExit tidy([&] { ownership_.tidy_keys(); });
  }

 private:
  LocalOwnership& ownership_;
  std::optional<FileLock> lock_;
};

std::unique_ptr<Reservation> LocalOwnership::reserve(const RequestKey& key) {
  if (key.hash.empty()) return std::make_unique<Reservation>();
  const Path file = key_file(key.hash);
  make_directories(file.parent_path(), 0700);
  auto reservation = std::make_unique<KeyReservation>(
      *this, FileLock::acquire(file, LockMode::kExclusive, Deadline::after(key.timeout)));
  const auto id = vm::VmId::parse(read_file(file));
  const auto record = id ? vm::VmFolder(store_, *id).observe() : std::nullopt;
  if (record && is_sandbox(*record)) reservation->earlier = id;
  return reservation;
}

std::optional<vm::VmId> LocalOwnership::add(const std::vector<vm::VmId>& ids, const RequestKey& key) {
  // The file is written in place, not replaced, since the reservation's lock is on this very file.
  if (!key.hash.empty())
    write_all(open_file(key_file(key.hash), O_WRONLY | O_TRUNC).get(), as_bytes(ids.at(0).text()),
              "a request's key");
  return std::nullopt;
}

void LocalOwnership::remove(const std::vector<vm::VmId>& ids, Progress& progress) {
  vm::remove_vms(store_, ids, progress);
}

size_t LocalOwnership::remove_unused_keys() {
  size_t count = 0;
  for (const std::string& hash : list_directory(key_file(""))) {
    const Path file = key_file(hash);
    // A key whose lock is taken stays, because a request with that key is under way.
    const auto lock = FileLock::try_acquire_existing(file, LockMode::kExclusive);
    const auto id = lock ? vm::VmId::parse(read_file(file)) : std::nullopt;
    if (!lock || (id && path_exists(vm::VmFolder(store_, *id).path()))) {
      ++count;
    } else {
      remove_tree(file);
    }
  }
  return count;
}

void LocalOwnership::tidy_keys() {
  const std::lock_guard lock(tidy_mutex_);
  requests_until_tidy_ = requests_until_tidy_ > 0 ? requests_until_tidy_ - 1 : remove_unused_keys() / 2;
}

}  // namespace aenv::service
