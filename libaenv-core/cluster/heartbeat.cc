#include "cluster/heartbeat.h"

#include "base/json.h"
#include "base/parallel.h"
#include "cluster/background.h"
#include "cluster/cluster.h"
#include "vm/ops/start.h"
#include "vmm/host/host.h"

namespace aenv::cluster {
namespace {

constexpr Milliseconds kBeatInterval{500};

std::vector<NodePlatform> find_platforms(const ThisNode& node) {
  const vmm::Host host(node.service.store(), node.service.settings());
  std::vector<NodePlatform> platforms;
  for (const vmm::Preference& preference : vmm::all_combinations()) {
    try {
      const store::Machine machine =
          host.choose(preference, vm::kDefaultCpus, vm::kDefaultMemoryBytes).machine;
      platforms.push_back({machine.vmm, machine.vmm_version, machine.accel, machine.cpu_features,
                           machine.architecture, machine.host_cpu, machine.host_kernel});
    } catch (const Error&) {
      // This host cannot run this VMM with this accelerator. `aenv doctor` says why.
    }
  }
  return platforms;
}

NodeInfo describe_node(const ThisNode& node, http::Url url) {
  const service::HostMemory memory = service::HostMemory::measure();
  return {.url = std::move(url),
          .cpus = count_cpus(),
          .memory_bytes = memory.total_bytes,
          .max_promised_bytes = node.capacity.max_promised_bytes(memory),
          .max_sandboxes = node.capacity.limits().sandboxes,
          .platforms = find_platforms(node)};
}

}  // namespace

Heartbeat::Heartbeat(ThisNode node, http::Url url, std::chrono::seconds lease)
    : node_(node),
      lease_(node.cluster.etcd, node.cluster.name(), lease),
      info_(describe_node(node, std::move(url))),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

// Lists the newest layers in `info_`. A remote layer counts too, because the node has it only if something
// was started from it.
void Heartbeat::refresh_layers() {
  const Path folder = node_.cluster.store.layers();
  const auto changed = std::filesystem::last_write_time(folder);
  if (std::exchange(layers_changed_, changed) == changed) return;
  std::multimap<std::filesystem::file_time_type, LayerMark, std::greater<>> newest;
  for (const std::string& name : list_directory(folder)) {
    std::error_code gone;
    if (const auto digest = Digest::from_hex(name))
      newest.emplace(std::filesystem::last_write_time(folder / name, gone), mark_of(*digest));
    if (newest.size() > NodeInfo::kMaxLayers) newest.erase(std::prev(newest.end()));
  }
  info_.layers.clear();
  for (const auto& [time, mark] : newest) info_.layers.push_back(mark);
  std::ranges::sort(info_.layers);
}

void Heartbeat::beat() {
  Cluster& cluster = node_.cluster;
  const bool is_member = lease_.renew();
  refresh_layers();
  const service::Capacity::Load running = node_.capacity.running();
  const Load load{running.sandboxes, running.promised_bytes,
                  !node_.capacity.has_memory_for(1, service::HostMemory::measure()), cluster.draining};
  if (is_member) {
    lease_.publish(info_);
    lease_.publish(load);
    return;
  }
  if (cluster.secret.settle(cluster.etcd) != cluster.secret)
    fail(ErrorCode::kFailed, "the cluster has a new secret; restart this node");
  lease_.join(info_, load);
  cluster.in_doubt = true;
  node_.cluster.log.write("info", "joined", {{"node", cluster.name().text()}, {"url", info_.url.text()}});
}

void Heartbeat::run(const std::stop_token& stop) {
  RepeatedWarning warning(node_.cluster.log);
  do {
    try {
      beat();
      node_.cluster.joined = true;
      warning.clear();
    } catch (const std::exception& error) {
      node_.cluster.joined = false;
      lease_.doubt();
      warning.report("staying in the cluster", error);
    }
  } while (sleep_unless_stopped(stop, kBeatInterval));

  try {
    if (node_.cluster.joined.exchange(false)) lease_.leave();
  } catch (const Error& error) {
    node_.cluster.log.warn(error.what());
  }
}

}  // namespace aenv::cluster
