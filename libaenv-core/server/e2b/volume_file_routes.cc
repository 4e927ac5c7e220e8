// The calls on the files in a volume. Only a guest's kernel ever mounts a volume. Each call therefore runs as
// a job in a sandbox that has the volume mounted, or else in a temporary VM that is started for the call.

#include <sys/stat.h>

#include "base/json.h"
#include "base/units.h"
#include "base/wall_time.h"
#include "image/ext4/empty_disk.h"
#include "image/ext4/format.h"
#include "server/common/route.h"
#include "server/e2b/volumes.h"
#include "server/envd/guest_files.h"
#include "service/hidden.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/removal.h"
#include "vm/ops/start.h"
#include "vm/ops/volume_use.h"
#include "vmm/host/machine_check.h"

namespace aenv::server {
namespace {

class VolumeAccess {
 public:
  VolumeAccess(Node& node, Exchange& exchange, const std::string& name, bool writes)
      : node_(node), exchange_(exchange), writes_(writes) {
    const store::Volume volume = authorize(name);
    request_ = parse_request();
    if (writes && is_read_only(volume)) fail(ErrorCode::kDenied, "the volume '{}' is read-only", name);
    access_lock_ = service::lock_volume_access(node.store, volume);
    auto users = vm::find_volume_users(node.store);
    for (const vm::VolumeUser& user : users[volume.id]) {
      const auto vm = user.use.read_only ? std::nullopt : vm::VmFolder(node.store, user.vm).observe();
      if (!vm) continue;
      if (vm->state != vm::VmState::kRunning && !vm::is_asleep(*vm))
        fail(ErrorCode::kConflict, "the volume '{}' is held by sandbox {}, which is not running", name,
             user.vm.text());
      vm_ = user.vm;
      access_lock_.reset();
      request_.root = vm->checkpoint.disks.at(user.use.slot).mount_path;
      return;
    }
    start_own_vm(name);
  }

  guest::FileRequest& request() { return request_; }
  FileJob job(std::string_view name) { return {reach_agent(node_, vm_), name, request_, exchange_}; }

  // Flushes the guest's writes, so that they have reached the host when this returns.
  void finish() {
    if (own_) {
      vm::remove_vms(node_.store, {vm_}, node_.log);
    } else if (writes_) {
      agent::run_quietly(node_.service.connector_for(vm_), {.argv = {"sync"}, .builtin = true},
                         Deadline::after(std::chrono::minutes(10)));
    }
  }

 private:
  [[nodiscard]] store::Volume authorize(const std::string& name) const {
    try {
      store::Volume volume = server::load_volume(node_.store, name);
      if (same_secret(bearer_token(exchange_),
                      node_.credentials.token(Credentials::Purpose::kVolume, volume.id)))
        return volume;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
    }
    fail(ErrorCode::kUnauthorized, "the token is missing, or is not that of a volume '{}'", name);
  }

  [[nodiscard]] guest::FileRequest parse_request() const {
    const bool force = exchange_.query("force") == "true";
    const auto body =
        exchange_.head().method == "PATCH" ? std::optional(exchange_.read_fields()) : std::nullopt;
    const auto number = [&](const char* key, uint64_t max) {
      const auto value = body ? body->number(key, 0, max) : exchange_.query_number(key, 0, max);
      return value ? std::to_string(*value) : "";
    };
    return {.path = exchange_.query("path").value_or(""),
            .depth = static_cast<uint32_t>(exchange_.query_number("depth", 1, UINT32_MAX).value_or(1)),
            .make_parents = force,
            .idempotent = force,
            .uid = number("uid", UINT32_MAX - 1),
            .gid = number("gid", UINT32_MAX - 1),
            .permissions = number("mode", ALLPERMS)};
  }

  // Starts a temporary VM that mounts the volume. The agent needs no files from an image, so the VM boots an
  // empty image.
  void start_own_vm(const std::string& name) {
    store::Workspace workspace(node_.store);
    const store::Record empty{.disk = {image::make_empty_disk(workspace, image::kDefaultDiskBytes)},
                              .disk_size_bytes = image::kDefaultDiskBytes,
                              .origin = {.created = timestamp_now(), .source = "aenv-api"}};
    request_.root = "/volume";
    const vm::VmSpec spec{.labels = {{service::kHiddenLabel, name}},
                          .shape = {.cpus = 1, .memory_bytes = 2 * vmm::kMinMemoryBytes},
                          .volumes = {{name, request_.root, !writes_}},
                          .network = {.mode = net::Mode::kNone}};
    own_.emplace(node_.service.start_hidden({workspace.publish_record(empty), empty}, spec, node_.log));
    vm_ = own_->ids().front();
  }

  Node& node_;
  Exchange& exchange_;
  const bool writes_;
  guest::FileRequest request_;
  // This lock makes other requests for the volume wait while the temporary VM has it mounted.
  std::optional<FileLock> access_lock_;
  std::optional<vm::NewVms> own_;
  vm::VmId vm_;
};

Json describe_file(const guest::FileInfo& info) {
  const auto time = [](int64_t microseconds) {
    return format_time(WallTime(WallTime::duration(microseconds)));
  };
  Json json{{"name", Path(info.path).filename().native()},
            {"path", info.path},
            {"type", S_ISREG(info.mode)   ? "file"
                     : S_ISDIR(info.mode) ? "directory"
                     : S_ISLNK(info.mode) ? "symlink"
                                          : "unknown"},
            {"size", info.size_bytes},
            {"mode", info.mode & ALLPERMS},
            {"uid", info.uid},
            {"gid", info.gid},
            {"atime", time(info.accessed_us)},
            {"mtime", time(info.modified_us)},
            {"ctime", time(info.changed_us)}};
  if (S_ISLNK(info.mode)) json["target"] = info.link_target;
  return json;
}

void reply_with_entry(VolumeAccess&& access, Exchange& exchange, std::string_view job, int status) {
  const guest::FileInfo info = access.job(job).one();
  access.finish();
  exchange.reply(status, describe_file(info));
}

void stat(Node& node, Exchange& exchange, const Parameters& parameters) {
  reply_with_entry({node, exchange, parameters[0], false}, exchange, "stat", 200);
}

void change(Node& node, Exchange& exchange, const Parameters& parameters) {
  reply_with_entry({node, exchange, parameters[0], true}, exchange, "change", 200);
}

void make_folder(Node& node, Exchange& exchange, const Parameters& parameters) {
  reply_with_entry({node, exchange, parameters[0], true}, exchange, "make-folder", 201);
}

void remove_path(Node& node, Exchange& exchange, const Parameters& parameters) {
  VolumeAccess access(node, exchange, parameters[0], true);
  access.job("remove").all();
  access.finish();
  exchange.reply(204);
}

void list_folder(Node& node, Exchange& exchange, const Parameters& parameters) {
  VolumeAccess access(node, exchange, parameters[0], false);
  Json entries = Json::array();
  FileJob job = access.job("list");
  for (const guest::FileInfo& info : job.all()) {
    if (info.path != "/lost+found") entries.push_back(describe_file(info));
  }
  access.finish();
  exchange.reply(200, entries);
}

void read(Node& node, Exchange& exchange, const Parameters& parameters) {
  VolumeAccess(node, exchange, parameters[0], false).job("read").send_file(exchange);
}

void write(Node& node, Exchange& exchange, const Parameters& parameters) {
  VolumeAccess access(node, exchange, parameters[0], true);
  node.capacity.check_disk_room(1);
  access.request().idempotent = exchange.query("force") != "false";
  FileJob job = access.job("write");
  for (std::string_view piece; !(piece = exchange.read_body()).empty();) job.write(piece);
  const guest::FileInfo info = job.one();
  access.finish();
  exchange.reply(201, describe_file(info));
}

}  // namespace

Routes volume_file_routes() {
  using enum Routing;
  return {{"GET", "/volumecontent/*/dir", list_folder, kVolumeHolder, Access::kOpen},
          {"POST", "/volumecontent/*/dir", make_folder, kVolumeHolder, Access::kOpen},
          {"GET", "/volumecontent/*/path", stat, kVolumeHolder, Access::kOpen},
          {"PATCH", "/volumecontent/*/path", change, kVolumeHolder, Access::kOpen},
          {"DELETE", "/volumecontent/*/path", remove_path, kVolumeHolder, Access::kOpen},
          {"GET", "/volumecontent/*/file", read, kVolumeHolder, Access::kOpen},
          {"PUT", "/volumecontent/*/file", write, kVolumeHolder, Access::kOpen}};
}

}  // namespace aenv::server
