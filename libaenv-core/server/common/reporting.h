#pragma once

#include "service/metrics.h"
#include "server/common/http_names.h"

namespace aenv::server {

// The sandbox is not on this node. In a cluster it may be on another.
class NotHere : public HttpError {
 public:
  using HttpError::HttpError;
};

// Calls `serve`, unless the request is `malformed`. It answers whatever that throws, and counts and logs the
// request. It throws nothing.
void serve_and_report(Metrics& metrics, Log& log, Exchange& exchange,
                      const std::optional<HttpError>& malformed, const std::function<void()>& serve);

}  // namespace aenv::server
