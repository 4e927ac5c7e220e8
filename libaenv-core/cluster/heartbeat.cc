#include "cluster/heartbeat.h"

#include "cluster/cluster.h"
#include "base/json.h"
#include "cluster/background.h"
#include "vm/ops/start.h"
#include "vmm/host.h"

namespace aenv::server {
namespace {

constexpr Milliseconds kInterval{500};

std::vector<cluster::NodePlatform> find_platforms(const Node& node) {
  const vmm::Host host(node.store, node.settings);
  std::vector<cluster::NodePlatform> platforms;
  for (const vmm::Preference& preference :
       {vmm::Preference{"firecracker", "kvm"}, {"firecracker", "pvm"}, {"qemu", "kvm"}, {"qemu", "tcg"}}) {
    try {
      const store::Machine machine =
          host.choose(preference, vm::kDefaultCpus, vm::kDefaultMemoryBytes).machine;
      platforms.push_back({machine.vmm, machine.vmm_version, machine.accel, machine.cpu_features,
                           machine.architecture, machine.host_cpu, machine.host_kernel});
    } catch (const Error&) {
      // `aenv doctor` says why.
    }
  }
  return platforms;
}

cluster::NodeInfo describe(const Node& node, http::Url url) {
  const HostMemory memory = HostMemory::measure();
  return {.url = std::move(url),
          .cpus = std::max(std::thread::hardware_concurrency(), 1U),
          .memory_bytes = memory.total_bytes,
          .max_promised_bytes = node.capacity.max_promised_bytes(memory),
          .max_sandboxes = node.capacity.limits().sandboxes,
          .platforms = find_platforms(node)};
}

}  // namespace

Heartbeat::Heartbeat(Node& node, http::Url url, std::chrono::seconds lease)
    : node_(node),
      presence_(node.cluster->etcd, node.cluster->name(), lease),
      about_(describe(node, std::move(url))),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

// A remote layer counts too: it is there because something was started from it.
void Heartbeat::refresh_layers() {
  const Path folder = node_.store.layers();
  const auto changed = std::filesystem::last_write_time(folder);
  if (std::exchange(layers_changed_, changed) == changed) return;
  std::multimap<std::filesystem::file_time_type, cluster::LayerMark, std::greater<>> newest;
  for (const std::string& name : list_directory(folder)) {
    std::error_code gone;
    if (const auto digest = Digest::from_hex(name))
      newest.emplace(std::filesystem::last_write_time(folder / name, gone), cluster::mark_of(*digest));
    if (newest.size() > cluster::NodeInfo::kMaxLayers) newest.erase(std::prev(newest.end()));
  }
  about_.layers.clear();
  for (const auto& [time, mark] : newest) about_.layers.push_back(mark);
  std::ranges::sort(about_.layers);
}

void Heartbeat::beat() {
  Cluster& cluster = *node_.cluster;
  const bool is_member = presence_.renew();
  refresh_layers();
  const Capacity::Load running = node_.capacity.running();
  const cluster::Load load{running.sandboxes, running.promised_bytes,
                           !node_.capacity.has_memory_for(1, HostMemory::measure()), cluster.draining};
  if (is_member) {
    presence_.publish(about_);
    presence_.publish(load);
    return;
  }
  if (cluster.secret.settle(cluster.etcd) != cluster.secret)
    fail(ErrorKind::kFailed, "the cluster has a new secret; restart this node");
  presence_.join(about_, load);
  cluster.in_doubt = true;
  node_.log.write("info", "joined", {{"node", cluster.name().text()}, {"url", about_.url.text()}});
}

void Heartbeat::run(const std::stop_token& stop) {
  cluster::RepeatedWarning complaint(node_.log);
  do {
    try {
      beat();
      node_.cluster->joined = true;
      complaint.withdraw();
    } catch (const std::exception& error) {
      node_.cluster->joined = false;
      presence_.doubt();
      complaint.make("staying in the cluster", error);
    }
  } while (cluster::rest(stop, kInterval));

  try {
    if (node_.cluster->joined.exchange(false)) presence_.leave();
  } catch (const Error& error) {
    node_.log.warn(error.what());
  }
}

}  // namespace aenv::server
