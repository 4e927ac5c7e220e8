#include "cluster/node_lease.h"

#include "net/hosts.h"
#include "net/tcp.h"

namespace aenv::cluster {
namespace {

// Whether an earlier process of this node may still be serving at `earlier`. A node that restarts may get
// another port. It need not wait for its old lease to run out if nothing listens on the old port.
bool may_be_another_process(const http::Url& earlier, const http::Url& ours) try {
  constexpr std::chrono::seconds kConnectTimeout{1};
  if (earlier == ours) return false;
  if (earlier.host == ours.host)
    net::connect_tcp(net::look_up(earlier.host, earlier.port).front(), Deadline::after(kConnectTimeout));
  return true;
} catch (const Error& error) {
  return error.error_number() != ECONNREFUSED;
}

}  // namespace

bool WriteBudget::spend(size_t bytes, Clock::time_point now) {
  constexpr Clock::duration kTimePerByte = Milliseconds(10);
  constexpr Clock::duration kRefillTime = 128 * 1024 * kTimePerByte;
  const Clock::time_point full_at = std::max(full_at_, now) + static_cast<int64_t>(bytes) * kTimePerByte;
  if (full_at - now > kRefillTime) return false;
  full_at_ = full_at;
  return true;
}

bool NodeLease::renew() {
  if (!lease_ || !renewal_.passed()) return lease_.has_value();
  const Deadline next = Deadline::after(Milliseconds(ttl_) / 3);
  if (!etcd_.renew(*lease_)) lease_.reset();
  renewal_ = next;
  return lease_.has_value();
}

void NodeLease::join(const NodeInfo& info, const Load& load) {
  const auto old = etcd_.get(node_info_key(name_));
  Members earlier;
  if (old) apply(earlier, *old);
  if (!earlier.empty() && may_be_another_process(earlier[0]->info.url, info.url)) {
    fail(ErrorCode::kRetry,
         "{} is a member as node {} too; unless it has just stopped, its state directory is a copy of this "
         "one, and api/node must be removed from one of them",
         earlier[0]->info.url.authority(), name_.text());
  }
  info_ = to_json_text(info);
  load_ = to_json_text(load);
  const LeaseId lease = etcd_.grant(ttl_);
  if (!etcd_.commit(Transaction()
                        .expect(node_info_key(name_), old ? old->modified : Revision{})
                        .put(node_info_key(name_), info_, lease)
                        .put(load_key(name_), load_, lease))) {
    fail(ErrorCode::kRetry, "node {} changed in etcd while it was joining", name_.text());
  }
  lease_ = lease;
}

void NodeLease::update(const std::string& key, std::string value, std::string& last) {
  last.clear();
  etcd_.commit(Transaction().put(key, value, *lease_));
  last = std::move(value);
}

void NodeLease::publish(const NodeInfo& info) {
  std::string value = to_json_text(info);
  if (lease_ && value != info_ && info_budget_.spend(value.size(), Clock::now()))
    update(node_info_key(name_), std::move(value), info_);
}

void NodeLease::publish(const Load& load) {
  std::string value = to_json_text(load);
  if (lease_ && value != load_) update(load_key(name_), std::move(value), load_);
}

void NodeLease::leave() {
  if (const auto lease = std::exchange(lease_, std::nullopt)) etcd_.revoke(*lease);
}

}  // namespace aenv::cluster
