#include "vm/model/launch_plan.h"

#include "base/text.h"
#include "base/units.h"
#include "storage/block/host.h"
#include "storage/cache/source_access.h"
#include "vm/model/network_choice.h"
#include "vmm/jail/jail.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kDefaultTimeout{60};

bool wants_fuse(const std::string& choice) {
  const std::string word = to_lower(trim(choice));
  if (word != "auto" && word != "fuse" && word != "file")
    fail(ErrorCode::kUsage, "'{}' is not one of auto, fuse, file", choice);
  const auto reason = block::why_unavailable(block::Transport::kFuse);
  if (reason && word == "fuse") fail(ErrorCode::kFailed, "{}", *reason);
  return !reason && word != "file";
}

}  // namespace

LaunchPlan LaunchPlan::from(const store::Settings& settings) {
  const auto timeout = settings.find("boot-timeout");
  const auto tracking = settings.find("write-tracking");
  const store::Setting memory = settings.find("memory-export").value_or(store::Setting{"auto", {}});
  return {.use_fuse = memory.as(wants_fuse),
          // A VMM that runs as a device's owner can write to the device even through a read-only mount. So
          // shared memory goes on ublk only if the VMM can run as another user.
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

void serialize(Codec& codec, LaunchPlan& plan) {
  codec.required("program", plan.program);
  codec.defaulted("access", plan.access);
  codec.required("kernel", plan.kernel);
  codec.required("modules", plan.modules);
  codec.required("flat_memory", plan.flat_memory);
  codec.required("flat_memory_is_cached", plan.flat_memory_is_cached);
  codec.required("use_ublk", plan.use_ublk);
  codec.required("use_fuse", plan.use_fuse);
  codec.required("new_drives", plan.new_drives);
  codec.required("grow_root", plan.grow_root);
  codec.required("resuming", plan.resuming);
  codec.defaulted("waking", plan.waking);
  codec.required("write_tracking", plan.write_tracking);
  codec.required("timeout_ms", plan.timeout);
  codec.required("strictness", plan.strictness);
  codec.optional("uplink", plan.uplink);
}

}  // namespace aenv::vm
