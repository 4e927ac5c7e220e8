#include "cli/server/serving.h"

#include <ifaddrs.h>
#include <malloc.h>
#include <sys/signalfd.h>
#include <sys/utsname.h>

#include <csignal>

#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/output.h"
#include "cli/server/authority.h"
#include "cli/server/etcd_options.h"
#include "client/insecure.h"
#include "net/loopback.h"
#include "net/policy.h"
#include "net/tcp.h"
#include "server/common/credentials.h"

namespace aenv::cli {
namespace {

std::string parse_domain(const std::string& text) {
  const size_t colon = text.find(':');
  const auto name = net::canonical_name(text.substr(0, colon));
  if (!name) fail(ErrorCode::kUsage, "'{}' is not DOMAIN[:PORT]", text);
  return colon == std::string::npos ? *name
                                    : fmt::format("{}:{}", *name, net::parse_port(text.substr(colon + 1)));
}

std::optional<http::Tls> parse_tls(const Args& args) {
  if (args.flag("tls-cert") != args.flag("tls-key"))
    fail(ErrorCode::kUsage, "--tls-cert and --tls-key go together");
  if (!args.flag("tls-cert")) return std::nullopt;
  return http::Tls::server(args.operand("tls-cert"), args.operand("tls-key"));
}

std::vector<std::string> parse_tls_names(const store::Setting& setting) {
  std::vector<std::string> names;
  for (const std::string& word : setting.as_list()) {
    const std::string wildcard = word.starts_with("*.") ? "*." : "";
    const auto name = net::Address::parse(word) ? word : net::canonical_name(word.substr(wildcard.size()));
    if (!name)
      fail(ErrorCode::kUsage, "{}: '{}' is neither a host name nor an address", setting.origin, word);
    names.push_back(wildcard + *name);
  }
  return names;
}

// The host's name, and the addresses of all its interfaces.
std::vector<std::string> names_of_host() {
  std::vector<std::string> names{"localhost", "127.0.0.1", "::1"};
  utsname host{};
  ::uname(&host);
  if (const auto name = net::canonical_name(host.nodename)) names.push_back(*name);
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) fail_errno("listing this host's addresses");
  const ScopeExit release([&] { ::freeifaddrs(first); });
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6))
      names.push_back(net::Endpoint::of(address).address.text());
  }
  return names;
}

}  // namespace

std::vector<Option> server_options() {
  return {{"--listen", "ADDR", "[ADDRESS:]PORT; 127.0.0.1:8000 by default, and port 0 takes a free one"},
          {"--print-key", "", "print the API key, making it if need be, and exit"},
          {"--print-ca", "",
           "print the certificate that clients must trust, unless --tls-cert is given, and exit"},
          {"--domain", "DOMAIN", "sandboxes' ports are PORT-ID.DOMAIN"},
          {"--tls-cert", "FILE", "serve HTTPS with this certificate chain", kFiles},
          {"--tls-key", "FILE", "and this private key", kFiles},
          {"--tls-name", "NAME[,NAME...]", "without those, more names for the certificate that is made"},
          {"--allow-insecure",
           "WHAT[,WHAT...]",
           "beyond loopback, do without TLS for `listen`, or without TLS or a login for `etcd`",
           {.words = {"listen", "etcd"}}},
          {"--max-connections", "N", "1024 by default"},
          {"--client-timeout", "DURATION", "drop a client that stalls for this long; 60s by default"},
          {"--stop-timeout", "DURATION", "what requests get after SIGTERM; 20s by default"}};
}

http::ServerOptions parse_server_options(const Args& args) {
  http::ServerOptions options;
  if (const auto max = args.option("max-connections")) options.max_connections = max->as(parse_positive);
  if (const auto time = args.option("client-timeout")) options.client_timeout = time->as(parse_duration);
  if (const auto time = args.option("stop-timeout")) options.stop_timeout = time->as(parse_duration);
  if (options.client_timeout.count() == 0) fail(ErrorCode::kUsage, "--client-timeout cannot be 0");
  return options;
}

net::Endpoint parse_listen_address(const std::string& text) {
  const size_t colon = text.rfind(':');
  std::string host = colon == std::string::npos ? "" : to_lower(text.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto address = net::Address::parse(host.empty() || host == "localhost" ? "127.0.0.1" : host);
  const auto port = parse_unsigned(text.substr(colon + 1));
  if (!address || !port || *port > UINT16_MAX)
    fail(ErrorCode::kUsage, "'{}' is not [ADDRESS:]PORT, such as 8000, 0.0.0.0:8000 or [::1]:8000", text);
  return {*address, static_cast<uint16_t>(*port)};
}

uint64_t parse_positive(const std::string& text) { return parse_count(text, 1, 1'000'000); }

PublicPort::PublicPort(const Args& args) : port{.tls = parse_tls(args)} {
  if (const auto given = args.option("domain")) domain = given->as(parse_domain);
  if (const auto given = args.setting("tls-name")) tls_names_ = parse_tls_names(*given);
  if (port.tls && args.flag("tls-name"))
    fail(ErrorCode::kUsage, "--tls-name is for the certificate that is made when --tls-cert is not given");
  const bool may_be_plain = client::is_allowed(client::Insecure::kListen, args.setting("allow-insecure"));
  port.listener =
      net::listen_tcp(args.option("listen").value_or(store::Setting{"8000"}).as(parse_listen_address));
  endpoint = net::local_endpoint(port.listener.get());
  makes_certificate_ = !port.tls && !may_be_plain && !net::is_loopback(endpoint.address);
  // If the API gave no domain, the E2B SDKs would look for the sandboxes under E2B's own domain.
  if (domain.empty()) domain = fmt::format("localhost:{}", endpoint.port);
}

void PublicPort::secure(const store::Store& store, const cluster::Secret* secret) {
  if (!makes_certificate_) return;
  std::vector<std::string> names = names_of_host();
  const std::string domain_name = domain.substr(0, domain.find(':'));
  names.insert(names.end(), {domain_name, "*." + domain_name});
  names.insert(names.end(), tls_names_.begin(), tls_names_.end());
  port.tls = find_authority(store, secret).server_for({names.begin(), names.end()});
}

void PublicPort::announce(http::Log& log) const {
  const std::string url = fmt::format("{}://{}", port.tls ? "https" : "http", endpoint.text());
  Json fields{{"url", url}};
  if (makes_certificate_) {
    fields["trust"] =
        "save what --print-ca prints, and give that file to `aenv auth --ca-file`, NODE_EXTRA_CA_CERTS, "
        "SSL_CERT_FILE or `curl --cacert`";
  }
  log.write("info", "listening", fields);
  print_line(url);
  flush_output();
}

bool print_credentials(const Args& args, const std::optional<cluster::EtcdOptions>& etcd) {
  if (!args.flag("print-key") && !args.flag("print-ca")) return false;
  if (etcd) check_etcd_protected(*etcd);
  if (args.flag("print-key")) print_line(server::find_key(args.store(), etcd));
  if (args.flag("print-ca")) {
    std::optional<cluster::Secret> secret;
    if (etcd) {
      cluster::Etcd client(*etcd);
      secret = cluster::Secret::find(args.store(), client, no_progress());
    }
    print_line(trim(find_authority(args.store(), secret ? &*secret : nullptr).certificate()));
  }
  return true;
}

http::Log make_log() {
  return http::Log([](std::string_view line) {
    static std::mutex mutex;  // keeps the lines of two threads from mixing
    const std::lock_guard lock(mutex);
    std::fwrite(line.data(), 1, line.size(), stderr);
  });
}

UniqueFd prepare_to_serve() {
  // Each malloc arena holds on to the memory that its threads have freed, so fewer arenas waste less memory.
  ::mallopt(M_ARENA_MAX, 4);
  raise_descriptor_limit();

  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT}) ::sigaddset(&signals, number);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return checked_fd(::signalfd(-1, &signals, SFD_CLOEXEC), "watching for signals");
}

}  // namespace aenv::cli
