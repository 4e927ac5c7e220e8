#pragma once

#include <functional>
#include <optional>

#include "http/log.h"
#include "server/common/http_types.h"
#include "service/metrics.h"

namespace aenv::server {

// Replies with the error, unless a reply has begun, and notes it for the log. With `names_code`, the body
// also names its ErrorCode.
void report_error(Exchange& exchange, const Error& error, bool names_code = false);

// Adds a header that tells a gateway that the VM may be on another node. The header works with any HTTP
// status.
void mark_not_here(Exchange& exchange);

// Calls `serve`, or reports the error `malformed` if that is set. Any exception from `serve` becomes an error
// reply. The request is then counted and logged. This function never throws.
void serve_and_report(service::Metrics& metrics, http::Log& log, Exchange& exchange,
                      const std::optional<Error>& malformed, const std::function<void()>& serve);

}  // namespace aenv::server
