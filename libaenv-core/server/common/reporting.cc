#include "server/common/reporting.h"

#include <cmath>

#include "base/json.h"
#include "cluster/node_clients.h"
#include "service/wire.h"

namespace aenv::server {

void mark_not_here(Exchange& exchange) {
  if (exchange.stream().is_mutual()) exchange.add_header(cluster::kNotHereHeader, "1");
}

void report_error(Exchange& exchange, const Error& error, bool names_code) try {
  // There is nobody to reply to, and the client's operation has either been undone or continues without the
  // client.
  if (error.code() == ErrorCode::kClientGone) return;
  const int status = http::status_of(error);
  const bool is_full = error.code() == ErrorCode::kOverloaded;
  // Only server errors and overloads are logged with their message. Other messages may quote what the client
  // sent.
  if (status >= 500 || is_full)
    exchange.notes.error = error.is_from_guest() ? "in the sandbox" : error.what();
  if (exchange.status() != 0) return;
  if (is_full || status == 503) exchange.add_header("Retry-After", "1");
  if (error.code() == ErrorCode::kNotHere) mark_not_here(exchange);
  if (is_full && exchange.stream().is_mutual()) exchange.add_header(cluster::kFullHeader, "1");
  const service::ErrorReply reply{status, error.what(), std::string(names_code ? name_of(error.code()) : "")};
  exchange.reply(status, Document::of(reply).json());
} catch (const std::exception&) {
  // The reply could not be sent, but the log has the error.
}

void serve_and_report(service::Metrics& metrics, http::Log& log, Exchange& exchange,
                      const std::optional<Error>& malformed, const std::function<void()>& serve) {
  const Clock::time_point began = Clock::now();
  try {
    if (malformed) throw Error(*malformed);
    if (!exchange.head().target.starts_with('/'))
      fail(ErrorCode::kUsage, "the request's target must be a path");
    serve();
  } catch (const std::exception& error) {
    report_error(exchange, as_error(error));
  }

  const int status = exchange.status() != 0 ? exchange.status() : http::status_of(ErrorCode::kClientGone);
  const double elapsed_ms = milliseconds_since(began);
  const Exchange::Notes& notes = exchange.notes;
  metrics.note_request(notes.route, status, elapsed_ms / 1000);
  // Starting one VM makes hundreds of block requests to peers, so those are logged only if they fail.
  if (notes.route.starts_with("POST /cluster/blocks/") && status < 400) return;
  Json details{{"route", notes.route}, {"status", status}, {"ms", std::round(elapsed_ms * 10) / 10}};
  if (!notes.subject.empty()) details["sandbox"] = notes.subject;
  if (!notes.error.empty()) details["error"] = notes.error;
  const bool our_fault = !notes.error.empty() && (status == 500 || status == 507);
  log.write(our_fault ? "error" : "info", "request", std::move(details));
}

}  // namespace aenv::server
