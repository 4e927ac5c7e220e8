#pragma once

#include <optional>
#include <string>

namespace aenv::net {

// What the first bytes of a connection say about the server that it is for.
struct Greeting {
  enum class Protocol { kOther, kHttp, kTls };
  Protocol protocol = Protocol::kOther;
  std::string name;  // as canonical_name gives it; empty if no name is given, or the names differ
};

// Reads an HTTP request's Host or a TLS ClientHello's server name. Returns nothing if more bytes are needed
// to tell.
std::optional<Greeting> read_greeting(std::string_view bytes);

}  // namespace aenv::net
