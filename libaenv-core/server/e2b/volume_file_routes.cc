// The files in a volume. Only a guest's kernel ever mounts one, so each call is a job in a sandbox that has
// the volume, or else in a VM that lasts as long as the call.

#include <sys/stat.h>

#include "service/admission.h"
#include "server/envd/guest_files.h"
#include "service/hidden.h"
#include "server/node/router.h"
#include "server/e2b/volumes.h"
#include "base/json.h"
#include "base/units.h"
#include "base/wall_time.h"
#include "image/ext4/empty_disk.h"
#include "image/ext4/format.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/removal.h"
#include "vm/ops/start.h"
#include "vm/ops/volume_use.h"
#include "vmm/machine_check.h"

namespace aenv::server {
namespace {

class VolumeAccess {
 public:
  VolumeAccess(Node& node, Exchange& exchange, const std::string& name, bool writes)
      : node_(node), exchange_(exchange), writes_(writes) {
    const store::Volume volume = authorize(name);
    request_ = parse_request();
    if (writes && is_read_only(volume)) refuse(403, "the volume '{}' is read-only", name);
    turn_ = await_volume(node.store, volume);
    auto users = vm::find_volume_users(node.store);
    for (const vm::VolumeUser& user : users[volume.id]) {
      const auto vm = user.use.read_only ? std::nullopt : vm::VmFolder(node.store, user.vm).observe();
      if (!vm) continue;
      if (vm->state != vm::VmState::kRunning && !vm::is_asleep(*vm))
        refuse(409, "the volume '{}' is held by sandbox {}, which is not running", name, user.vm.text());
      vm_ = user.vm;
      turn_.reset();
      request_.root = vm->checkpoint.disks.at(user.use.slot).mount_path;
      return;
    }
    start_own_vm(name);
  }

  guest::FileRequest& request() { return request_; }
  FileJob job(std::string_view name) { return {reach_agent(node_, vm_), name, request_, exchange_}; }

  // What was written has then reached the host.
  void finish() {
    if (own_) {
      vm::remove_vms(node_.store, {vm_}, node_.log);
    } else if (writes_) {
      agent::run_quietly(vm::connector_for(node_.store, vm_), {.argv = {"sync"}, .builtin = true},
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
      if (error.kind() != ErrorKind::kNotFound) throw;
    }
    refuse(401, "the token is missing, or is not that of a volume '{}'", name);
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
            .may_be_done = force,
            .uid = number("uid", UINT32_MAX - 1),
            .gid = number("gid", UINT32_MAX - 1),
            .permissions = number("mode", ALLPERMS)};
  }

  // The agent needs nothing from an image, so an empty one will do.
  void start_own_vm(const std::string& name) {
    store::Workspace workspace(node_.store);
    const store::Record empty{.disk = {image::make_empty_disk(workspace, image::kDefaultDiskBytes)},
                              .disk_size_bytes = image::kDefaultDiskBytes,
                              .origin = {.created = timestamp_now(), .source = "aenv-api"}};
    request_.root = "/volume";
    const vm::StartOptions options{.shape = {.cpus = 1, .memory_bytes = 2 * vmm::kMinMemoryBytes},
                                        .network = {.mode = net::Mode::kNone},
                                        .volumes = {{name, request_.root, !writes_}},
                                        .labels = {{kHiddenLabel, name}}};
    const auto ticket = node_.capacity.admit(1, 2 * vmm::kMinMemoryBytes);
    own_.emplace(vm::start_vms(node_.store, node_.settings,
                                    store::Entry{workspace.publish_record(empty), empty}, options,
                                    node_.log));
    vm_ = own_->ids().front();
  }

  Node& node_;
  Exchange& exchange_;
  const bool writes_;
  guest::FileRequest request_;
  std::optional<FileLock> turn_;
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

void reply_with_entry(VolumeAccess&& visit, Exchange& exchange, std::string_view job, int status) {
  const guest::FileInfo info = visit.job(job).one();
  visit.finish();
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
  VolumeAccess visit(node, exchange, parameters[0], true);
  visit.job("remove").all();
  visit.finish();
  exchange.reply(204);
}

void list_folder(Node& node, Exchange& exchange, const Parameters& parameters) {
  VolumeAccess visit(node, exchange, parameters[0], false);
  Json entries = Json::array();
  FileJob job = visit.job("list");
  for (const guest::FileInfo& info : job.all()) {
    if (info.path != "/lost+found") entries.push_back(describe_file(info));
  }
  visit.finish();
  exchange.reply(200, entries);
}

void read(Node& node, Exchange& exchange, const Parameters& parameters) {
  VolumeAccess(node, exchange, parameters[0], false).job("read").send_file(exchange);
}

void write(Node& node, Exchange& exchange, const Parameters& parameters) {
  VolumeAccess visit(node, exchange, parameters[0], true);
  check_disk_room(node);
  visit.request().may_be_done = exchange.query("force") != "false";
  FileJob job = visit.job("write");
  for (std::string_view piece; !(piece = exchange.read_body()).empty();) job.write(piece);
  const guest::FileInfo info = job.one();
  visit.finish();
  exchange.reply(201, describe_file(info));
}

}  // namespace

Routes volume_file_routes() {
  return {{"GET", "/volumecontent/*/dir", list_folder, Access::kOpen},
          {"POST", "/volumecontent/*/dir", make_folder, Access::kOpen},
          {"GET", "/volumecontent/*/path", stat, Access::kOpen},
          {"PATCH", "/volumecontent/*/path", change, Access::kOpen},
          {"DELETE", "/volumecontent/*/path", remove_path, Access::kOpen},
          {"GET", "/volumecontent/*/file", read, Access::kOpen},
          {"PUT", "/volumecontent/*/file", write, Access::kOpen}};
}

}  // namespace aenv::server
