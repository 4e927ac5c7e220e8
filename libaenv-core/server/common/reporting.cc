#include "server/common/reporting.h"

#include <cmath>

#include "base/json.h"
#include "cluster/node_clients.h"

namespace aenv::server {
namespace {

// As nginx logs a client that left first.
constexpr int kClientGoneStatus = 499;

void report(Exchange& exchange, const std::exception& error) try {
  const int status = status_of(error);
  // Other messages may quote what the client sent.
  if (status >= 500 || status == 429)
    exchange.notes.error =
        dynamic_cast<const GuestError*>(&error) != nullptr ? "in the sandbox" : error.what();
  if (exchange.status() != 0) return;
  if (status == 429 || status == 503) exchange.add_header("Retry-After", "1");
  if (exchange.stream().is_mutual() && dynamic_cast<const NotHere*>(&error) != nullptr)
    exchange.add_header(cluster::kNotHereHeader, "1");
  if (exchange.stream().is_mutual() && status == 429) exchange.add_header(cluster::kFullHeader, "1");
  exchange.reply(status, {{"code", status}, {"message", error.what()}});
} catch (const std::exception&) {
  // The log has it.
}

}  // namespace

void serve_and_report(Metrics& metrics, Log& log, Exchange& exchange,
                      const std::optional<HttpError>& malformed, const std::function<void()>& serve) {
  const Clock::time_point began = Clock::now();
  try {
    if (malformed) throw HttpError(*malformed);
    if (!exchange.head().target.starts_with('/')) refuse(400, "the request's target must be a path");
    serve();
  } catch (const ClientGone&) {
    // Whatever it was waiting for has been undone, or goes on without it.
  } catch (const std::exception& error) {
    report(exchange, error);
  }
  const int status = exchange.status() != 0 ? exchange.status() : kClientGoneStatus;
  const double elapsed_ms = milliseconds_since(began);
  const Exchange::Notes& notes = exchange.notes;
  metrics.note_request(notes.route, status, elapsed_ms / 1000);
  // One start takes hundreds of blocks from peers.
  if (notes.route.starts_with("POST /cluster/blocks/") && status < 400) return;
  Json details{{"route", notes.route}, {"status", status}, {"ms", std::round(elapsed_ms * 10) / 10}};
  if (!notes.sandbox.empty()) details["sandbox"] = notes.sandbox;
  if (!notes.error.empty()) details["error"] = notes.error;
  const bool our_fault = !notes.error.empty() && (status == 500 || status == 507);
  log.write(our_fault ? "error" : "info", "request", std::move(details));
}

}  // namespace aenv::server
