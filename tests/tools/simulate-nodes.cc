// simulate-nodes ETCD-URL CLUSTER NODES SANDBOXES
// Many members of a cluster in one process, which keep their leases, publish their load and bind sandboxes as
// real ones do, but run no guests. Each has a loopback address of its own. It prints the IDs of the sandboxes
// that it begins with, then "ready", and serves until it is killed. The template is "base".

#include <csignal>
#include <deque>
#include <iostream>
#include <thread>

#include "base/json.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/units.h"
#include "cluster/bindings.h"
#include "cluster/index.h"
#include "cluster/node_lease.h"
#include "cluster/secret.h"
#include "http/server.h"
#include "net/tcp.h"

namespace {

using namespace aenv;

constexpr uint32_t kFirstAddress = 0x7f010001;
constexpr size_t kTemplateLayers = 40;
constexpr size_t kThreads = 16;

struct Node {
  Node(cluster::Etcd& etcd, size_t number)
      : name(cluster::NodeName::parse(fmt::format("node-{}", number)).value()),
        presence(etcd, name, std::chrono::seconds(10)) {}

  [[nodiscard]] cluster::Load load() const { return {sandboxes, sandboxes * kGiB}; }

  const cluster::NodeName name;
  cluster::NodeLease presence;
  std::atomic<uint64_t> sandboxes = 0;
};

// A simulated node lists as many layers as it may, and one node in four has the template's.
cluster::NodeInfo describe(size_t number, uint16_t port, const store::Record& base) {
  cluster::NodeInfo about{
      .url = {true, net::Address::v4(kFirstAddress + static_cast<uint32_t>(number)).text(), port},
      .cpus = 64,
      .memory_bytes = 512 * kGiB,
      .max_promised_bytes = 5120 * kGiB};
  for (size_t i = 0; i < cluster::NodeInfo::kMaxLayers; ++i) {
    const bool is_shared = number % 4 == 0 && i < base.disk.size();
    about.layers.push_back(
        cluster::mark_of(is_shared ? base.disk[i].digest : sha256(fmt::format("{} {}", number, i))));
  }
  std::ranges::sort(about.layers);
  return about;
}

store::Record publish_template(cluster::Etcd& etcd) {
  store::Record base{.disk_size_bytes = kGiB, .origin = {.created = timestamp_now()}};
  for (size_t i = 0; i < kTemplateLayers; ++i) base.disk.push_back({sha256(std::to_string(i)), 10 * kMiB});
  cluster::Index(etcd).add(sha256("base"), {base}, {"base"}, std::nullopt);
  return base;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) fail(ErrorCode::kUsage, "usage: simulate-nodes ETCD-URL CLUSTER NODES SANDBOXES");
  std::signal(SIGPIPE, SIG_IGN);
  cluster::Etcd etcd({.endpoints = {http::Url::parse(argv[1])}, .cluster = argv[2]});
  cluster::Bindings bindings(etcd);
  std::vector<http::Port> ports;
  ports.push_back({net::listen_tcp({net::Address::v4(0), 0}), cluster::Secret::random().settle(etcd).tls()});
  const uint16_t port = net::local_endpoint(ports[0].listener.get()).port;
  const store::Record base = publish_template(etcd);

  std::deque<Node> nodes;
  while (nodes.size() < parse_count(argv[3], 1, 10'000)) nodes.emplace_back(etcd, nodes.size());
  const auto bind = [&](Node& node, const std::string& request) {
    vm::VmId id = vm::VmId::random();
    if (!bindings.add(id, {.node = node.name, .request = sha256(request).hex(), .attempt = 1}))
      fail(ErrorCode::kFailed, "a binding was refused");
    ++node.sandboxes;
    return id;
  };
  std::vector<vm::VmId> ids(parse_count(argv[4], 0, 10'000'000));
  for_each_in_parallel(ids.size(), kThreads, [&](size_t i, const std::stop_token&) {
    ids[i] = bind(nodes[i % nodes.size()], random_hex(32));
  });

  const auto beat = [&] {
    for_each_in_parallel(nodes.size(), kThreads, [&](size_t i, const std::stop_token&) {
      Node& node = nodes[i];
      node.presence.renew() ? node.presence.publish(node.load())
                            : node.presence.join(describe(i, port, base), node.load());
    });
  };
  beat();
  std::thread([&] {
    for (;; std::this_thread::sleep_for(Milliseconds(500))) beat();
  }).detach();
  for (const vm::VmId& id : ids) std::cout << id.text() << '\n';
  std::cout << "ready\n" << std::flush;

  const http::Handlers service{.handle = [&](http::Exchange& exchange, const auto& /*malformed*/) {
    if (exchange.head().method != "POST") return exchange.reply(204);
    Node& node = nodes.at(net::local_endpoint(exchange.stream().fd()).address.v4_number() - kFirstAddress);
    exchange.reply(201, {{"sandboxID", bind(node, exchange.header("Idempotency-Key").value()).text()}});
  }};
  http::Log log([](std::string_view line) { std::cerr << line; });
  http::serve(service, ports, -1, {.max_connections = 10'000}, log);
} catch (const std::exception& error) {
  std::cerr << "simulate-nodes: " << error.what() << '\n';
  return 1;
}
