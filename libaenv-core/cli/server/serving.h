#pragma once

#include "cli/command.h"
#include "cluster/secret.h"
#include "http/server.h"
#include "net/address.h"

// What aenv-api and aenv-gateway share about being a server.
namespace aenv::cli {

std::vector<Option> server_options();
http::ServerOptions parse_server_options(const Args& args);

// "[ADDRESS:]PORT", with an IPv6 address in brackets.
net::Endpoint parse_listen_address(const std::string& text);
// Takes a number from 1 to a million.
uint64_t parse_positive(const std::string& text);

// Where clients reach us, by --listen, --domain and the certificate.
class PublicPort {
 public:
  explicit PublicPort(const Args& args);

  // Call this before serving. Beyond loopback, this makes a certificate if none was given. `secret` is the
  // cluster's, if there is one.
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

// Carries out --print-key and --print-ca. False if neither was given.
bool print_credentials(const Args& args, const std::optional<cluster::EtcdOptions>& etcd);

// A log that writes to stderr.
http::Log make_log();
// Call this before the first thread starts. Returns a descriptor that is readable once SIGTERM or SIGINT has
// come.
UniqueFd prepare_to_serve();

}  // namespace aenv::cli
