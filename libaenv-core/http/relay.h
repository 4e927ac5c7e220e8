#pragma once

#include "http/exchange.h"

// Helpers for proxying a request to another server.
namespace aenv::http {

// Returns the headers without the hop-by-hop ones, which concern a single connection.
Headers end_to_end(const Headers& headers);
void add_upgrade(Headers& to, const Headers& from);

// Sends what is left of the request's body, chunked unless it has a length.
void send_body(Exchange& exchange, Stream& server);
void copy_until_end(Stream& from, Stream& to, std::optional<Milliseconds> stall_timeout);

}  // namespace aenv::http
