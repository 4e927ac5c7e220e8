#include "service/vm_info.h"

#include "base/json.h"
#include "base/wall_time.h"
#include "vm/model/outage.h"

namespace aenv::service {

VmInfo VmInfo::of(const vm::VmRecord& record) {
  const auto pid_of = [&](const std::optional<ProcessId>& process) {
    return record.state == vm::VmState::kRunning && process ? std::optional(process->pid) : std::nullopt;
  };
  const auto awaited = record.runtime.find(vm::kWaitingForKey);
  return {.id = record.id,
          .name = record.name,
          .created = record.created,
          .source = record.source,
          .parent = record.checkpoint.parent,
          .state = record.state,
          .failure = record.failure,
          .waiting_for = awaited == record.runtime.end() ? "" : awaited->second,
          .pool = record.pool,
          .labels = record.labels,
          .lifetime = record.lifetime,
          .machine = record.checkpoint.machine,
          .defaults = record.checkpoint.defaults,
          .supervisor_pid = pid_of(record.supervisor),
          .vmm_pid = pid_of(record.vmm),
          .links = record.kept.links,
          .forked_from = record.kept.forked_from,
          .service_of = record.kept.service_of,
          .secrets = record.checkpoint.secrets};
}

std::optional<int64_t> VmInfo::seconds_left() const {
  if (lifetime.ttl.count() == 0) return std::nullopt;
  return std::chrono::ceil<std::chrono::seconds>(lifetime.time_left().value_or(lifetime.ttl)).count();
}

void serialize(Codec& codec, VmInfo& info) {
  codec.required("id", info.id);
  codec.required("name", info.name);
  codec.required("created", info.created);
  codec.required("source", info.source);
  codec.required("parent", info.parent);
  codec.required("state", info.state);
  codec.required("failure", info.failure);
  codec.required("waiting_for", info.waiting_for);
  codec.required("pool", info.pool);
  codec.required("labels", info.labels);
  codec.required("lifetime", info.lifetime);
  codec.required("machine", info.machine);
  codec.required("defaults", info.defaults);
  codec.optional("supervisor_pid", info.supervisor_pid);
  codec.optional("vmm_pid", info.vmm_pid);
  codec.optional("links", info.links);
  codec.optional("forked_from", info.forked_from);
  codec.optional("service_of", info.service_of);
  codec.optional("secrets", info.secrets);
  std::optional<Milliseconds> time_left = info.lifetime.time_left();
  codec.optional("time_left_ms", time_left);
  if (codec.is_reading() && time_left)
    info.lifetime.deadline = std::chrono::floor<Milliseconds>(wall_time()) + *time_left;
}

Document summarize(const VmInfo& info) {
  const auto or_null = [](const auto& value) { return value ? Json(*value) : Json(); };
  const auto text_or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const vm::Lifetime& lifetime = info.lifetime;
  const auto seconds_left = info.seconds_left();
  const vm::PauseCause cause = lifetime.expired() ? vm::PauseCause::kDeadline : lifetime.paused_by;
  Json json;
  json["id"] = info.id;
  json["name"] = text_or_null(info.name);
  json["state"] = info.state;
  json["failure"] = text_or_null(info.failure);
  json["waiting_for"] = text_or_null(info.waiting_for);
  json["created"] = info.created;
  json["source"] = info.source.hex();
  json["parent"] = info.parent.hex();
  json["forked_from"] = text_or_null(info.forked_from);
  json["service_of"] = text_or_null(info.service_of);
  json["links"] = Document::of(info.links).json();
  json["secrets"] = info.secrets;
  json["labels"] = info.labels;
  json["ttl_seconds"] = or_null(seconds_left);
  json["on_ttl"] = seconds_left ? Json(lifetime.on_ttl) : Json();
  json["idle_seconds"] =
      lifetime.idle.count() > 0 ? Json(std::chrono::duration<double>(lifetime.idle).count()) : Json();
  json["paused_by"] = info.state == vm::VmState::kPaused ? Json(to_string(cause)) : Json();
  json["cpus"] = info.machine.cpus;
  json["memory_bytes"] = info.machine.memory_bytes;
  json["vmm"] = info.machine.vmm;
  json["accel"] = info.machine.accel;
  json["supervisor_pid"] = or_null(info.supervisor_pid);
  json["vmm_pid"] = or_null(info.vmm_pid);
  return Document(std::move(json));
}

Document describe_fully(const store::Store& store, const vm::VmRecord& record) {
  const vm::VmFolder folder(store, record.id);
  const auto paths = [&](const vm::Chain& chain) {
    Json array = Json::array();
    for (const Path& path : folder.layers().paths_of(chain)) array.push_back(path.native());
    return array;
  };
  Json json = summarize(VmInfo::of(record)).json();
  const Document kept = vm::describe_kept(record.kept);
  json.insert(kept.json().begin(), kept.json().end());
  json["folder"] = folder.path().native();
  json["machine"] = record.checkpoint.machine;
  json["defaults"] = record.checkpoint.defaults;
  json["runtime"] = record.runtime;
  json["memory_layers"] = paths(record.checkpoint.memory);
  Json disks = Json::array();
  json["module_layers"] = Json::array();
  for (size_t slot = 0; slot < record.checkpoint.disks.size(); ++slot) {
    const vm::DiskState& disk = record.checkpoint.disks[slot];
    if (disk.role == store::DiskRole::kModules) {
      json["module_layers"] = paths(disk.layers);
      continue;
    }
    const auto use = std::ranges::find(record.volumes, slot, &vm::VolumeUse::slot);
    disks.push_back({{"mount_path", disk.mount_path},
                     {"read_only", disk.read_only},
                     {"size_bytes", disk.size_bytes},
                     {"role", Document::of(disk.role).json()},
                     {"volume", use == record.volumes.end() ? Json() : Json(use->name)},
                     {"layers", paths(disk.layers)}});
  }
  json["disks"] = std::move(disks);
  return Document(std::move(json));
}

}  // namespace aenv::service
