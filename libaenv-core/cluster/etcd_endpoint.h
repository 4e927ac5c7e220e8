#pragma once

#include "cluster/etcd.h"

namespace aenv::cluster {

// One member of etcd: the connections to it, our login there, and the check that it refuses clients without
// credentials. Thread-safe.
class EtcdEndpoint {
 public:
  EtcdEndpoint(const http::Url& url, const EtcdOptions& options, std::string probed_key);

  [[nodiscard]] const http::Url& url() const { return client_.url(); }
  // Whether the member has ever sent a response, even a failure.
  [[nodiscard]] bool has_answered() const { return has_answered_; }

  // Makes one attempt at a call. Throws kEtcdRefused if etcd would refuse a retry too. Any other Error may be
  // temporary.
  Json call(const std::string& path, const Json& body);
  // Sends a call whose answer is a stream, and returns once the response's headers have arrived.
  http::Client::Answer open_stream(const std::string& path, const Json& body);
  // The value of one of the member's Prometheus gauges.
  std::optional<double> gauge(std::string_view name);

  // Throws kEtcdUnprotected if anyone who reaches the member over a network could read our keys. `call` and
  // `open_stream` run this check first, until it has passed once.
  void check_protected();

 private:
  // The URLs that etcd's members advertise, except those on loopback.
  struct MemberUrls {
    std::vector<std::string> for_clients;
    std::vector<std::string> for_peers;
  };

  http::Response send(const http::Request& request);
  http::Request request_for(const std::string& path, const Json& body);
  std::string log_in();
  bool answers_strangers();
  MemberUrls list_members();

  const EtcdOptions& options_;
  const std::string probed_key_;
  http::Client client_;
  std::atomic<bool> has_answered_ = false;
  std::atomic<bool> is_accepted_;
  // Guards the token, which any thread may replace when it expires. The mutex is not held during a login.
  std::mutex token_mutex_;
  std::optional<std::string> token_;  // an empty string while etcd has authentication turned off
};

}  // namespace aenv::cluster
