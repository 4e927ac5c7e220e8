#include "client/description.h"

#include "base/json.h"
#include "vm/model/outage.h"

namespace aenv::client {

std::optional<int64_t> seconds_left(const vm::VmRecord& vm) {
  const vm::Lifetime& lifetime = vm.lifetime;
  if (lifetime.ttl.count() == 0) return std::nullopt;
  return std::chrono::ceil<std::chrono::seconds>(lifetime.time_left().value_or(lifetime.ttl)).count();
}

Json summarize(const vm::VmRecord& vm) {
  const store::Machine& machine = vm.checkpoint.machine;
  const bool running = vm.state == vm::VmState::kRunning;
  Json json;
  json["id"] = vm.id.text();
  json["name"] = vm.name.empty() ? Json() : Json(vm.name);
  json["state"] = to_string(vm.state);
  json["failure"] = vm.failure.empty() ? Json() : Json(vm.failure);
  const auto source = vm.runtime.find(vm::kWaitingForKey);
  json["waiting_for"] = source == vm.runtime.end() ? Json() : Json(source->second);
  json["created"] = vm.created;
  json["source"] = vm.source.hex();
  json["parent"] = vm.checkpoint.parent.hex();
  json["labels"] = vm.labels;
  const vm::Lifetime& lifetime = vm.lifetime;
  const auto left = seconds_left(vm);
  json["ttl_seconds"] = left ? Json(*left) : Json();
  json["on_ttl"] = left ? Json(to_string(lifetime.on_ttl)) : Json();
  json["idle_seconds"] =
      lifetime.idle.count() > 0 ? Json(std::chrono::duration<double>(lifetime.idle).count()) : Json();
  const vm::PauseCause cause = lifetime.expired() ? vm::PauseCause::kDeadline : lifetime.paused_by;
  json["paused_by"] = vm.state == vm::VmState::kPaused ? Json(to_string(cause)) : Json();
  json["cpus"] = machine.cpus;
  json["memory_bytes"] = machine.memory_bytes;
  json["vmm"] = machine.vmm;
  json["accel"] = machine.accel;
  json["supervisor_pid"] = running && vm.supervisor ? Json(vm.supervisor->pid) : Json();
  json["vmm_pid"] = running && vm.vmm ? Json(vm.vmm->pid) : Json();
  return json;
}

Json describe_fully(const store::Store& store, const vm::VmRecord& vm) {
  const vm::VmFolder folder(store, vm.id);
  const auto paths = [&](const vm::Chain& chain) {
    Json array = Json::array();
    for (const Path& path : folder.layers().paths_of(chain)) array.push_back(path.native());
    return array;
  };
  Json json = summarize(vm);
  json["folder"] = folder.path().native();
  json["machine"] = vm.checkpoint.machine;
  json["defaults"] = vm.checkpoint.defaults;
  json["disk_iops"] = vm.limits.iops;
  json["disk_bytes_per_second"] = vm.limits.bytes_per_second;
  json["runtime"] = vm.runtime;
  json["memory_layers"] = paths(vm.checkpoint.memory);
  Json& disks = json["disks"] = Json::array();
  for (const vm::DiskState& disk : vm.checkpoint.disks) {
    disks.push_back({{"mount_path", disk.mount_path},
                     {"read_only", disk.read_only},
                     {"size_bytes", disk.size_bytes},
                     {"volume", nullptr},
                     {"layers", paths(disk.layers)}});
  }
  for (const vm::VolumeUse& use : vm.volumes) disks[use.slot]["volume"] = use.name;
  return json;
}

}  // namespace aenv::client
