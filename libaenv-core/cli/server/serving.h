#pragma once

#include "cli/command.h"
#include "cluster/secret.h"
#include "http/server.h"
#include "net/address.h"

// The options and start-up code that aenv-api and aenv-gateway share.
namespace aenv::cli {

std::vector<Option> server_options();
http::ServerOptions parse_server_options(const Args& args);

// Parses "[ADDRESS:]PORT", where an IPv6 address is in brackets.
net::Endpoint parse_listen_address(const std::string& text);
// Parses a number from 1 to a million.
uint64_t parse_positive(const std::string& text);

// The port on which clients reach the server, as set by --listen, --domain and the TLS options.
class PublicPort {
 public:
  explicit PublicPort(const Args& args);

  // Call this before serving. It makes a certificate if the port listens beyond loopback, no certificate was
  // given, and plain HTTP is not allowed. `secret` is the cluster's secret, or null outside a cluster.
  void secure(const store::Store& store, const cluster::Secret* secret);
  // Writes our URL to the log and to stdout.
  void announce(http::Log& log) const;

  http::Port port;
  net::Endpoint endpoint;
  std::string domain;

 private:
  bool makes_certificate_ = false;
  std::vector<std::string> tls_names_;
};

// Prints what --print-key and --print-ca ask for. Returns false if neither option was given.
bool print_credentials(const Args& args, const std::optional<cluster::EtcdOptions>& etcd);

// A log that writes to stderr.
http::Log make_log();
// Call this before the first thread starts. Returns a descriptor that becomes readable when SIGTERM or SIGINT
// arrives.
UniqueFd prepare_to_serve();

}  // namespace aenv::cli
