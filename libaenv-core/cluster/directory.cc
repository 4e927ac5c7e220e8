#include "cluster/directory.h"

namespace aenv::cluster {

std::shared_ptr<const Members> MemberDirectory::members(Clock::duration age) {
  std::unique_lock lock(mutex_);
  if (members_ && Clock::now() - asked_at_ < age) return members_;
  asked_at_ = Clock::now();
  lock.unlock();
  try {
    Members fresh;
    for (const KeyValue& pair : etcd_.list(kNodesPrefix).pairs) apply(fresh, pair);
    clients_.keep_only(fresh);
    lock.lock();
    members_ = std::make_shared<const Members>(std::move(fresh));
  } catch (const Error& error) {
    if (!is_etcd_failure(error)) throw;
    lock.lock();
    asked_at_ = Clock::now();
    if (!members_) members_ = std::make_shared<const Members>();
  }
  return members_;
}

}  // namespace aenv::cluster
