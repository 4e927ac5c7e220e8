#pragma once

#include <future>

#include "server/gateway/gateway.h"

namespace aenv::gateway {

// Returns the head of the client's request as a node should receive it. The API key, which the gateway checks
// itself, is removed. Headers that describe the caller and this gateway are added.
http::Request onward_request(const Gateway& gateway, const http::Exchange& exchange);

// Sends a node's whole answer on to the client.
void deliver(http::Exchange& exchange, const http::Response& response);

// Forwards one request to a node, and the node's answer to the client. Both are streamed, except that a short
// request body is read into memory first, so that the request can be retried on another node.
class Forward {
 public:
  enum class Body { kAny, kJson };

  Forward(Gateway& gateway, http::Exchange& exchange, Body body = Body::kAny);
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;
  ~Forward() { hang_up(); }

  // These two are for a request that was read as Body::kJson.
  [[nodiscard]] http::JsonFields fields() const { return http::JsonFields::parse(request_.body); }
  [[nodiscard]] const std::string& body() const { return request_.body; }
  void set_header(const std::string& name, std::string value);
  // Whether the request can still be sent to a node, which is so until its body begins to be streamed.
  [[nodiscard]] bool can_ask() const { return !upload_began_; }

  // Sends the request to `member`, and returns the head of its answer. It waits for as long as the client
  // stays connected, unless the node's etcd lease expires.
  const http::Head& ask(const cluster::Member& member);
  [[nodiscard]] bool has_answer() const { return answered_ && answer_.connection; }
  // After `ask`, either pass the answer on to the client, or read it into memory.
  void deliver();
  http::Response keep_answer();

 private:
  void start_upload(std::function<void()> work);
  void tunnel();
  void finish();
  void hang_up();

  Gateway& gateway_;
  http::Exchange& exchange_;
  http::Request request_;
  std::shared_ptr<http::Client> client_;
  http::Client::Answer answer_;
  std::atomic<bool> answered_ = false;
  bool upload_began_ = false;
  std::future<void> upload_;
};

}  // namespace aenv::gateway
