#pragma once

// http/ is an HTTP/1.1 server and client with TLS, streams and upgrades, on a thread for each connection. It
// knows nothing of VMs or of the E2B API. This file relates error codes to HTTP statuses.

#include "base/error.h"

namespace aenv::http {

// The status of the reply that reports this error.
int status_of(ErrorCode code);
inline int status_of(const Error& error) { return status_of(error.code()); }
// Chooses an error code by HTTP status, for an error reply that names no code of ours.
ErrorCode code_of_status(int status);

// Whether the error is that a server gave no usable answer, as opposed to a failure on our side or our
// client's.
bool is_server_failure(const Error& error);
// Whether it is certain that the server received nothing.
bool was_not_sent(const Error& error);

[[noreturn]] void fail_client_gone();

}  // namespace aenv::http
