#include "vm/model/launch_plan.h"

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "storage/block/host.h"
#include "storage/cache/source_access.h"
#include "vm/ops/network_control.h"
#include "vmm/jail.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kDefaultTimeout{60};

bool wants_fuse(const std::string& choice) {
  const std::string word = to_lower(trim(choice));
  if (word != "auto" && word != "fuse" && word != "file")
    fail(ErrorKind::kUsage, "'{}' is not one of auto, fuse, file", choice);
  const auto obstacle = block::why_unavailable(block::Transport::kFuse);
  if (obstacle && word == "fuse") fail(ErrorKind::kFailed, "{}", *obstacle);
  return !obstacle && word != "file";
}

Path path_from(const Json& json) { return decode_bytes(json.get<std::string>()); }

}  // namespace

LaunchPlan LaunchPlan::from(const store::Settings& settings) {
  const auto timeout = settings.find("boot-timeout");
  const auto tracking = settings.find("write-tracking");
  const store::Setting memory = settings.find("memory-export").value_or(store::Setting{"auto", {}});
  return {.use_fuse = memory.as(wants_fuse),
          // A read-only mount does not protect a device from a VMM that runs as its owner.
          .use_ublk = to_lower(trim(memory.value)) == "auto" && vmm::may_change_user(),
          .write_tracking = !tracking || tracking->as_boolean(),
          .timeout = timeout ? timeout->as(parse_duration) : kDefaultTimeout,
          .strictness = vmm::strictness_from(settings),
          .uplink = uplink_from(settings),
          .access = cache::known_access()};
}

std::optional<std::string> why_disk_files_unavailable() {
  return block::why_unavailable(block::Transport::kUblk) ? block::why_unavailable(block::Transport::kFuse)
                                                     : std::nullopt;
}

void to_json(Json& json, const LaunchPlan& plan) {
  json["program"] = encode_bytes(plan.program.native());
  json["access"] = plan.access;
  json["kernel"] = encode_bytes(plan.kernel.native());
  Json& modules = json["modules"] = Json::array();
  for (const Path& module : plan.modules) modules.push_back(encode_bytes(module.native()));
  json["flat_memory"] = encode_bytes(plan.flat_memory.native());
  json["flat_memory_is_cached"] = plan.flat_memory_is_cached;
  json["use_ublk"] = plan.use_ublk;
  json["use_fuse"] = plan.use_fuse;
  json["new_drives"] = plan.new_drives;
  json["grow_root"] = plan.grow_root;
  json["resuming"] = plan.resuming;
  json["waking"] = plan.waking;
  json["write_tracking"] = plan.write_tracking;
  json["timeout_ms"] = plan.timeout.count();
  json["strictness"] = plan.strictness;
  if (plan.uplink) json["uplink"] = to_string(*plan.uplink);
}

void from_json(const Json& json, LaunchPlan& plan) {
  plan.program = path_from(json.at("program"));
  plan.access = json.value("access", std::vector<std::string>());
  plan.kernel = path_from(json.at("kernel"));
  for (const Json& module : json.at("modules")) plan.modules.push_back(path_from(module));
  plan.flat_memory = path_from(json.at("flat_memory"));
  json.at("flat_memory_is_cached").get_to(plan.flat_memory_is_cached);
  json.at("use_ublk").get_to(plan.use_ublk);
  json.at("use_fuse").get_to(plan.use_fuse);
  json.at("new_drives").get_to(plan.new_drives);
  json.at("grow_root").get_to(plan.grow_root);
  json.at("resuming").get_to(plan.resuming);
  plan.waking = json.value("waking", false);
  json.at("write_tracking").get_to(plan.write_tracking);
  plan.timeout = Milliseconds(json.at("timeout_ms").get<int64_t>());
  json.at("strictness").get_to(plan.strictness);
  if (const auto uplink = optional_field<std::string>(json, "uplink"))
    plan.uplink = net::parse_uplink(*uplink);
}

}  // namespace aenv::vm
