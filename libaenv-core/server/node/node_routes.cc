// The calls about the node itself.

#include <mntent.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>

#include "base/json.h"
#include "base/parallel.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/uuid.h"
#include "base/version.h"
#include "cluster/cluster.h"
#include "server/common/route.h"
#include "server/common/sandboxes.h"

namespace aenv::server {
namespace {

void health(Node& /*node*/, Exchange& exchange, const Parameters& /*parameters*/) { exchange.reply(204); }

void metrics(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  std::string text = node.metrics.text();
  const service::Capacity::Load load = node.capacity.running();
  text += service::gauge("aenv_sandboxes_running", load.sandboxes, "Guests that run, whoever started them.");
  text += service::gauge("aenv_memory_promised_bytes", load.promised_bytes, "Their sizes together.");
  text += service::gauge("aenv_memory_available_bytes", service::HostMemory::measure().available_bytes,
                         "What the host has left.");
  text += service::gauge("aenv_api_builds_running", node.capacity.builds_running(),
                         "Template builds in progress.");
  exchange.reply_text(200, service::kMetricsType, text);
}

Json describe_machine(const utsname& host) {
  const std::string text = read_file("/proc/cpuinfo");
  const auto fact = [&](std::string_view name) {
    for (const std::string_view line : split(text, '\n')) {
      if (trim(line.substr(0, line.find(':'))) == name)
        return std::string(trim(line.substr(line.find(':') + 1)));
    }
    return std::string("unknown");
  };
  return {{"cpuArchitecture", host.machine},
          {"cpuFamily", fact("cpu family")},
          {"cpuModel", fact("model")},
          {"cpuModelName", fact("model name")}};
}

// Describes the disk that holds the state directory.
Json describe_disk(const store::Store& store) {
  struct statvfs disk {};
  ::statvfs(store.root().c_str(), &disk);
  Json json{{"usedBytes", (disk.f_blocks - disk.f_bfree) * disk.f_frsize},
            {"totalBytes", disk.f_blocks * disk.f_frsize}};
  const std::string folder = std::filesystem::canonical(store.root()) / "";
  const std::unique_ptr<FILE, int (*)(FILE*)> mounts(::setmntent("/proc/self/mounts", "re"), ::endmntent);
  std::array<char, 2 * PATH_MAX> buffer;
  for (mntent mount{};
       mounts && ::getmntent_r(mounts.get(), &mount, buffer.data(), buffer.size()) != nullptr;) {
    if (folder.starts_with((Path(mount.mnt_dir) / "").native()))
      json.update(
          {{"mountPoint", mount.mnt_dir}, {"device", mount.mnt_fsname}, {"filesystemType", mount.mnt_type}});
  }
  return json;
}

Json describe_node(Node& node, const Exchange& exchange) {
  struct Totals {
    uint64_t count = 0, cpus = 0, memory_bytes = 0;
  } running, paused;
  for (const Sandbox& sandbox : list_sandboxes(node, exchange)) {
    Totals& totals = sandbox.is_paused() ? paused : running;
    const store::Machine& machine = sandbox.vm.checkpoint.machine;
    totals = {totals.count + 1, totals.cpus + machine.cpus, totals.memory_bytes + machine.memory_bytes};
  }
  utsname host{};
  ::uname(&host);
  const unsigned cpus = count_cpus();
  double load = 0;
  ::getloadavg(&load, 1);
  const service::HostMemory memory = service::HostMemory::measure();
  const service::Metrics::Outcomes starts = node.metrics.outcomes("start");
  return {{"id", node.cluster ? node.cluster->name().text() : host.nodename},
          {"serviceInstanceID", format_uuid(sha256(ProcessId::self().to_string()).hex())},
          {"clusterID",
           format_uuid((node.cluster ? sha256("id:" + node.cluster->secret.text()) : Digest()).hex())},
          {"version", kVersion},
          {"commit", ""},
          {"status", node.cluster && node.cluster->draining ? "draining" : "ready"},
          {"sandboxCount", running.count},
          {"sandboxPausedCount", paused.count},
          {"sandboxStartingCount",
           std::ranges::count(vm::list_vms(node.store), vm::VmState::kStarting, &vm::VmRecord::state)},
          {"createSuccesses", starts.successes},
          {"createFails", starts.failures},
          {"machineInfo", describe_machine(host)},
          {"metrics",
           {{"cpuCount", cpus},
            {"cpuPercent", std::min(100U, static_cast<unsigned>(100 * load / cpus))},
            {"allocatedCPU", running.cpus},
            {"allocatedMemoryBytes", running.memory_bytes},
            {"pausedAllocatedCPU", paused.cpus},
            {"pausedAllocatedMemoryBytes", paused.memory_bytes},
            {"memoryTotalBytes", memory.total_bytes},
            {"memoryUsedBytes", memory.total_bytes - std::min(memory.total_bytes, memory.available_bytes)},
            {"disks", Json::array({describe_disk(node.store)})}}}};
}

void list_nodes(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  exchange.reply(200, Json::array({describe_node(node, exchange)}));
}

void get_node(Node& node, Exchange& exchange, const Parameters& parameters) {
  Json json = describe_node(node, exchange);
  if (json.at("id") != parameters[0]) fail(ErrorCode::kNotFound, "no node '{}'", parameters[0]);
  Json& builds = json["cachedBuilds"] = Json::array();
  for (const auto& [id, names] : node.catalog().names()) {
    if (store::find_record_file(node.store, id)) builds.push_back(node.catalog().build_id(id));
  }
  exchange.reply(200, json);
}

}  // namespace

Routes node_routes() {
  using enum Routing;
  return {{"GET", "/health", health, kGatewayItself, Access::kOpen},
          {"GET", "/metrics", metrics, kGatewayItself},
          {"GET", "/nodes", list_nodes, kJoinLists},
          {"GET", "/nodes/*", get_node, kNamedNode}};
}

}  // namespace aenv::server
