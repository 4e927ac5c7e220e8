#include "membership.h"

#include "base/units.h"
#include "cluster/peers.h"
#include "net/tcp.h"

namespace aenv::server {
namespace {

constexpr std::chrono::seconds kDefaultLease{10};

std::chrono::seconds parse_lease(const std::string& text) {
  const auto lease = std::chrono::ceil<std::chrono::seconds>(parse_duration(text));
  if (lease.count() < 2 || lease > std::chrono::hours(1))
    fail(ErrorCode::kUsage, "'{}' is not from 2s to 1h", text);
  return lease;
}

Milliseconds find_gc_interval(const cli::Args& args) {
  return args.setting("gc-interval").value_or(store::Setting{"10m"}).as([](const std::string& text) {
    const Milliseconds interval = parse_duration(text);
    // The interval must be well under an hour. An unnamed record stays in a node's store for only an hour
    // after its last use, and a collection must run in that time for the cluster to learn that it was used.
    if (interval != Milliseconds(0) &&
        (interval < std::chrono::seconds(1) || interval > std::chrono::minutes(30)))
      fail(ErrorCode::kUsage, "'{}' is neither 0 nor from 1s to 30m", text);
    return interval;
  });
}

http::Port listen_for_members(const cli::Args& args, const server::Node& node,
                              const net::Endpoint& public_endpoint) {
  const auto given = args.setting("cluster-listen");
  return {net::listen_tcp(given ? given->as(cli::parse_listen_address)
                                : net::Endpoint{public_endpoint.address, 0}),
          node.cluster->secret.tls()};
}

http::Url advertised_url(const cli::Args& args, server::Node& node, const net::Endpoint& bound) {
  http::Url url{true, bound.address.text(), bound.port};
  if (const auto given = args.setting("advertise")) {
    return given->as([&](const std::string& text) {
      if (net::Address::parse(text)) return http::Url{true, text, bound.port};
      const bool has_port = text.find(':') != std::string::npos && !text.ends_with(']');
      try {
        return http::Url::parse(has_port ? "https://" + text
                                         : fmt::format("https://{}:{}", text, bound.port));
      } catch (const Error&) {
        fail(ErrorCode::kUsage, "'{}' is not HOST[:PORT]", text);
      }
    });
  }
  if (url.host == "0.0.0.0" || url.host == "::") {
    url.host = with_context("finding this host's address, which --advertise could give",
                            [&] { return node.cluster->etcd.local_address(); });
  }
  return url;
}

}  // namespace

std::vector<cli::Option> membership_options() {
  return {
      {"--repository", "PLACE", "where the cluster keeps templates and paused sandboxes"},
      {"--with-secrets", "", "let the repository keep snapshots that may hold a secret of --secret"},
      {"--cluster-listen", "ADDR", "for gateways and peers; a free port beside --listen by default"},
      {"--advertise", "HOST[:PORT]", "how they reach that port, if not by its own address"},
      {"--lease", "DURATION", "a silent node counts as gone after this; 10s by default"},
      {"--gc-interval", "DURATION", "collect garbage this often; 10m by default, and 0 for never"},
      {"--drain-on-stop", "", "on SIGTERM, first move sandboxes to other nodes, or else pause them here"}};
}

std::optional<cluster::ClusterOptions> parse_cluster_options(const cli::Args& args, Progress& log) {
  const auto etcd = cli::parse_etcd_options(args);
  if (!etcd) {
    for (const cli::Option& option : membership_options()) {
      if (args.flag(option.names.substr(2))) fail(ErrorCode::kUsage, "{} needs --etcd", option.names);
    }
    return std::nullopt;
  }
  if (const auto lease = args.setting("lease")) lease->as(parse_lease);
  find_gc_interval(args);
  std::optional<cluster::ClusterRepository> repository;
  if (const auto place = args.setting("repository"))
    place->as([&](const std::string& text) {
      repository.emplace(text, repo::NetworkOptions::load(args.settings()));
    });
  if (repository && args.flag("with-secrets")) repository->allow_secrets();
  if (!repository && args.flag("drain-on-stop"))
    fail(ErrorCode::kUsage, "--drain-on-stop needs --repository");
  cli::check_etcd_protected(*etcd);
  if (!repository) log.warn("without --repository, templates and paused sandboxes cannot leave this node");
  return cluster::ClusterOptions{*etcd, std::move(repository)};
}

Membership::Membership(const cli::Args& args, server::Node& node, const net::Endpoint& public_endpoint)
    : node_(node),
      drains_(args.flag("drain-on-stop")),
      port_(listen_for_members(args, node, public_endpoint)),
      reconciler_(node.as_member(), find_gc_interval(args)) {
  if (cluster::Cluster& cluster = *node.cluster; cluster.repository) {
    cluster.peers = std::make_shared<cluster::Peers>(
        node.store, node.settings, cluster.repository->location(), cluster.directory, node.log);
  }
  const auto lease = args.setting("lease");
  heartbeat_.emplace(node.as_member(), advertised_url(args, node, net::local_endpoint(port_.listener.get())),
                     lease ? lease->as(parse_lease) : kDefaultLease);
}

void Membership::leave(Deadline deadline) {
  const ScopeExit stop_beating([&] { heartbeat_.reset(); });
  if (!drains_) return;
  try {
    paused_.set_value(cluster::drain_before_stop(node_.as_member(), deadline));
  } catch (const std::exception&) {
    paused_.set_exception(std::current_exception());
  }
}

bool Membership::await_drain() try {
  return !drains_ || outcome_.get().failures.empty();
} catch (const std::exception& error) {
  node_.log.warn(error.what());
  return false;
}

}  // namespace aenv::server
