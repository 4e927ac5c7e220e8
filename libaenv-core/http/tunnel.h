#pragma once

#include "http/stream.h"

namespace aenv::http {

struct TunnelEnd {
  bool was_cut = false;  // neither end had closed its socket
  bool received_any = false;
  std::string first_sent;  // the first few bytes that the local socket sent
};

// Joins a local socket to an upgraded connection whose other end does the same, until either socket closes.
// Bytes cross in pieces, each after its length in 32 bits, little-endian. A length of 0 marks the end, so
// that a lost connection is never mistaken for a normal close. `early` is what has been read from `peer`
// already.
TunnelEnd run_tunnel(Stream& peer, std::string early, int local);

}  // namespace aenv::http
