#pragma once

// The messages between a Relay and its helper. The Relay's first message, before any of these, is the Login.

#include <string>

#include "base/codec.h"
#include "base/deadline.h"

namespace aenv::client {

// An HTTP request for the helper to make. It is sent together with a new socket, on which the helper replies
// with a RelayAnswer. After an upgrade, that socket then carries the new protocol.
struct RelayCall {
  std::string method;
  std::string target;
  std::string body;
  std::string upgrade;  // the protocol to switch to, if any
  Milliseconds timeout{0};
};

struct RelayAnswer {
  int status = 0;
  std::string body;
};

// Begins or ends a hold; see Relay::hold. It is sent without a socket, and gets no reply.
struct RelayHold {
  std::string path;
  bool is_held = true;
  bool is_renewed = false;
};

inline void serialize(Codec& codec, RelayCall& call) {
  codec.required("method", call.method);
  codec.required("target", call.target);
  codec.optional("body", call.body);
  codec.optional("upgrade", call.upgrade);
  codec.required("timeout_ms", call.timeout);
}

inline void serialize(Codec& codec, RelayAnswer& answer) {
  codec.required("status", answer.status);
  codec.required("body", answer.body);
}

inline void serialize(Codec& codec, RelayHold& hold) {
  codec.required("path", hold.path);
  codec.required("held", hold.is_held);
  codec.required("renewed", hold.is_renewed);
}

}  // namespace aenv::client
