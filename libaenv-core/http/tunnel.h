#pragma once

#include "http/stream.h"

namespace aenv::http {

struct TunnelEnd {
  bool was_cut = false;  // neither end had closed its socket
  bool received_any = false;
  std::string first_sent;  // a few bytes
};

// Joins a local socket to an upgraded connection whose other end does the same, until either socket closes.
// Bytes cross in pieces, each after its length in 32 bits, little-endian. A length of 0 is the end, so that a
// lost connection is never taken for one. `early` is what has been read from `peer` already.
TunnelEnd run_tunnel(Stream& peer, std::string early, int local);

}  // namespace aenv::http
