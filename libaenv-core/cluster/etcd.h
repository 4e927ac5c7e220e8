#pragma once

#include <atomic>
#include <stop_token>

#include "http/client.h"

// etcd's version 3 API, through the JSON gateway that every etcd serves on its client port.
namespace aenv::cluster {

enum class Revision : int64_t {};
enum class LeaseId : int64_t {};

struct EtcdOptions {
  std::vector<http::Url> endpoints;
  http::Tls::ClientFiles tls;
  std::string user;
  std::string password;
  std::string cluster = "default";
  // Use etcd even if it is reachable from other hosts and lacks TLS or authentication.
  bool allow_insecure = false;
};

// Whether the error means that etcd is unreachable, so that any other call would fail now too.
inline bool is_outage(const std::exception& error) { return as_error(error).code() == ErrorCode::kEtcdAway; }

// Whether the error comes from a call to etcd, which is unreachable, has refused, or is not secured.
inline bool is_etcd_failure(const Error& error) {
  return error.code() == ErrorCode::kEtcdAway || error.code() == ErrorCode::kEtcdRefused ||
         error.code() == ErrorCode::kEtcdUnprotected;
}

class EtcdEndpoint;

struct KeyValue {
  std::string key;
  std::string value;
  Revision modified{};  // 0 for a key that has been removed
  LeaseId lease{};
};

struct KeyRange {
  std::vector<KeyValue> pairs;  // sorted, all as of one revision
  Revision revision{};
};

// Changes that are made together, and only if every condition holds.
struct Transaction {
  // Revision 0 stands for a key that is absent.
  Transaction& expect(std::string key, Revision modified) {
    conditions.push_back({.key = std::move(key), .modified = modified});
    return *this;
  }
  Transaction& put(std::string key, std::string value, LeaseId lease = {}) {
    puts.push_back({.key = std::move(key), .value = std::move(value), .lease = lease});
    return *this;
  }
  Transaction& remove(std::string key) {
    removals.push_back(std::move(key));
    return *this;
  }

  std::vector<KeyValue> conditions;
  std::vector<KeyValue> puts;
  std::vector<std::string> removals;
};

// A client for the etcd keys of one cluster. Callers give keys without the cluster's common prefix. A read
// sees every change that etcd has acknowledged to any client. Thread-safe.
//
// A call keeps trying the endpoints in turn, until one answers or the outage has lasted longer than an
// election or a restart of etcd does. For the rest of that outage, and also before etcd has ever answered, a
// call tries each endpoint only once, so that a long outage does not delay work that can do without etcd.
class Etcd {
 public:
  explicit Etcd(EtcdOptions options);
  ~Etcd();

  // Throws kEtcdUnprotected if any endpoint is not secured. Other calls would only skip such an endpoint. An
  // endpoint that is unreachable now is checked when it first answers.
  void check_protected();

  [[nodiscard]] const std::string& cluster() const { return options_.cluster; }

  std::optional<KeyValue> get(const std::string& key);
  KeyRange list(const std::string& prefix, size_t max = SIZE_MAX);
  // Returns false if a condition does not hold. This very call may be the cause: etcd may have committed an
  // earlier attempt whose answer was lost. A caller that gets false must therefore read the keys again before
  // it undoes anything.
  bool commit(const Transaction& transaction);
  // Sets the key to `fresh` unless it exists, and returns its value.
  std::string settle(const std::string& key, const std::string& fresh);

  LeaseId grant(std::chrono::seconds ttl);
  // Returns false if the lease has run out.
  bool renew(LeaseId lease);
  void revoke(LeaseId lease);

  // The share of etcd's storage quota that the keys and their history take. Returns nothing if etcd does not
  // report it.
  std::optional<double> share_of_quota_used();
  Revision current_revision();
  // Discards the history before that revision, of all keys and not only ours.
  void compact(Revision revision);

  // Reports each change after that revision, in order, until a stop is requested. Throws if a change may have
  // been missed, or if the etcd member that serves the watch no longer answers.
  void watch(const std::string& prefix, Revision after, const std::stop_token& stop,
             const std::function<void(const KeyValue&)>& report);

  // The local address from which this host reaches etcd.
  std::string local_address();

 private:
  Json call(const std::string& path, const Json& body);
  // Returns the deadline until which a failing call keeps retrying. `call_began` is when the call began.
  Deadline retry_deadline(Clock::time_point call_began);
  [[nodiscard]] Json range_of(const std::string& prefix) const;
  [[nodiscard]] KeyValue decode(const Json& pair) const;

  const EtcdOptions options_;
  const std::string root_;
  std::vector<std::unique_ptr<EtcdEndpoint>> endpoints_;
  std::atomic<size_t> current_ = 0;
  // Guards `outage_began_`, which all threads share so that they all stop waiting for an outage at the same
  // time.
  std::mutex outage_mutex_;
  std::optional<Clock::time_point> outage_began_;
};

}  // namespace aenv::cluster
