#include "client/wire.h"

#include "base/text.h"
#include "storage/store/volume.h"
#include "vmm/machine_check.h"

namespace aenv::client {
namespace {

constexpr uint64_t kLongestMs = Milliseconds(std::chrono::years(100)).count();

template <typename T>
void put(Json& json, const char* key, const std::optional<T>& value) {
  if (value) json[key] = *value;
}

// Empty stands for "auto".
template <typename Parse>
std::optional<std::string> choice_field(const Json& json, const char* key, Parse&& parse) {
  const auto word = optional_field<std::string>(json, key);
  return word && !word->empty() ? with_context(key, [&] { return parse(*word); }) : word;
}

std::string decode_mount_path(const Json& mount) {
  const std::string path = decode_bytes(mount.at("path").get<std::string>());
  if (!path.starts_with('/') || path.find('\0') != std::string::npos)
    fail(ErrorKind::kUsage, "'{}' is not an absolute path", printable(path));
  return vm::parse_mount_path(path);
}

store::Labels decode_labels(const Json& json) {
  std::vector<std::string> words;
  for (const auto& [key, value] : json.value("labels", store::Labels()))
    words.push_back(fmt::format("{}={}", key, value));
  return store::parse_labels(words);
}

vm::Shape decode_shape(const Json& json) {
  vm::Shape shape{.vmm = choice_field(json, "vmm", vmm::parse_vmm),
                       .accel = choice_field(json, "accel", vmm::parse_accel),
                       .kernel = optional_field<std::string>(json, "kernel")};
  if (const auto cpus = number_field(json, "cpuCount", 1, vmm::kMaxCpus))
    shape.cpus = static_cast<uint32_t>(*cpus);
  if (const auto size =
          number_field(json, "memoryMB", vmm::kMinMemoryBytes / kMiB, vmm::kMaxMemoryBytes / kMiB))
    shape.memory_bytes = round_up(*size * kMiB, 2 * kMiB);
  return shape;
}

}  // namespace

std::optional<uint64_t> number_field(const Json& object, const char* key, uint64_t min, uint64_t max) {
  const auto field = optional_field<Json>(object, key);
  if (!field) return std::nullopt;
  if (!field->is_number_unsigned() || field->get<uint64_t>() < min || field->get<uint64_t>() > max)
    fail(ErrorKind::kUsage, "{} must be a whole number from {} to {}", key, min, max);
  return field->get<uint64_t>();
}

std::optional<Milliseconds> duration_field(const Json& object, const char* key) {
  const auto count = number_field(object, key, 0, kLongestMs);
  return count ? std::optional(Milliseconds(*count)) : std::nullopt;
}

std::optional<std::string> name_field(const Json& object, const char* key) {
  auto name = optional_field<std::string>(object, key);
  if (name) store::check_name(*name);
  return name;
}

Json encode_vm(const vm::VmRecord& vm) {
  Json json{{"id", vm.id.text()},
            {"name", vm.name},
            {"created", vm.created},
            {"source", vm.source},
            {"state", to_string(vm.state)},
            {"failure", vm.failure},
            {"disk_iops", vm.limits.iops},
            {"disk_bytes_per_second", vm.limits.bytes_per_second},
            {"network", vm.network},
            {"labels", vm.labels},
            {"lifetime", vm.lifetime},
            {"parent", vm.checkpoint.parent},
            {"defaults", vm.checkpoint.defaults},
            {"machine", vm.checkpoint.machine}};
  if (const auto left = vm.lifetime.time_left()) json["time_left_ms"] = left->count();
  if (vm.supervisor) json["supervisor_pid"] = vm.supervisor->pid;
  if (vm.vmm) json["vmm_pid"] = vm.vmm->pid;
  return json;
}

vm::VmId decode_vm_id(const Json& json) {
  const auto id = vm::VmId::parse(json.get<std::string>());
  if (!id) fail(ErrorKind::kDamaged, "that is not the ID of a VM");
  return *id;
}

vm::VmRecord decode_vm(const Json& json) {
  const std::vector<std::string> states = vm::state_names();
  const auto state = std::ranges::find(states, json.at("state").get<std::string>());
  if (state == states.end()) fail(ErrorKind::kDamaged, "a VM is in a state that this aenv does not know");
  vm::VmRecord vm{
      .id = decode_vm_id(json.at("id")),
      .name = json.at("name"),
      .created = json.at("created"),
      .source = json.at("source"),
      .state = static_cast<vm::VmState>(state - states.begin()),
      .failure = json.at("failure"),
      .limits = {json.at("disk_iops"), json.at("disk_bytes_per_second")},
      .network = json.at("network"),
      .labels = json.at("labels"),
      .lifetime = json.at("lifetime"),
      .checkpoint = {
          .parent = json.at("parent"), .defaults = json.at("defaults"), .machine = json.at("machine")}};
  // The node's clock need not agree with ours.
  if (const auto left = optional_field<int64_t>(json, "time_left_ms")) {
    vm.lifetime.deadline =
        std::chrono::floor<Milliseconds>(std::chrono::system_clock::now()) + Milliseconds(*left);
  }
  if (const auto pid = optional_field<pid_t>(json, "supervisor_pid")) vm.supervisor = {.pid = *pid};
  if (const auto pid = optional_field<pid_t>(json, "vmm_pid")) vm.vmm = {.pid = *pid};
  return vm;
}

Json encode_stats(const vm::VmStats& stats) {
  return {{"cpu_seconds", stats.cpu_seconds},
          {"cpu_percent", stats.cpu_percent},
          {"private_bytes", stats.memory.private_bytes},
          {"shared_bytes", stats.memory.shared_bytes},
          {"reads", stats.disk.reads},
          {"read_bytes", stats.disk.read_bytes},
          {"writes", stats.disk.writes},
          {"written_bytes", stats.disk.written_bytes},
          {"upper_bytes", stats.upper_bytes}};
}

vm::VmStats decode_stats(const Json& json) {
  return {json.at("cpu_seconds"),
          json.at("cpu_percent"),
          {json.at("private_bytes"), json.at("shared_bytes")},
          {json.at("reads"), json.at("read_bytes"), json.at("writes"), json.at("written_bytes")},
          json.at("upper_bytes")};
}

Json encode_entry(const store::Entry& entry) { return {{"id", entry.id}, {"record", entry.record}}; }

store::Entry decode_entry(const Json& json) {
  return {json.at("id"), store::decode_record(dump_json(json.at("record")))};
}

Json encode_removal(const store::Removal& removal) {
  return {{"id", removal.id},
          {"is_snapshot", removal.is_snapshot},
          {"names", removal.names},
          {"record", removal.record}};
}

store::Removal decode_removal(const Json& json) {
  store::Removal removal{json.at("id"), json.at("is_snapshot"), json.at("names"), json.at("record")};
  for (const std::string& name : removal.names) store::check_name(name);
  return removal;
}

vm::LifetimeChange decode_lifetime(const Json& json) {
  for (const char* key : {"ttl_ms", "idle_ms"}) duration_field(json, key);
  return json;
}

Json encode_network(const vm::NetworkRequest& request) {
  Json json{{"policy", request.policy}, {"reset", request.reset}};
  if (request.mode) json["mode"] = to_string(*request.mode);
  if (!request.required.empty()) json["required"] = net::Policy{request.required, {}};
  return json;
}

vm::NetworkRequest decode_network(const Json& json) {
  vm::NetworkRequest request{.policy = json.value("policy", net::Policy()),
                                  .reset = json.value("reset", false)};
  request.policy.check();
  const net::Policy required = json.value("required", net::Policy());
  required.check();
  request.required = required.allow;
  if (const auto mode = optional_field<std::string>(json, "mode")) request.mode = net::parse_mode(*mode);
  return request;
}

// A gateway places a start by memoryMB and volumeMounts, so those have the spelling of the E2B API.
Json encode_start(const vm::StartOptions& options) {
  Json json{{"cold", options.cold},
            {"labels", options.labels},
            {"lifetime", options.lifetime},
            {"network", encode_network(options.network)}};
  if (!options.name.empty()) json["name"] = options.name;
  const vm::Shape& shape = options.shape;
  put(json, "cpuCount", shape.cpus);
  if (shape.memory_bytes) json["memoryMB"] = *shape.memory_bytes / kMiB;
  put(json, "vmm", shape.vmm);
  put(json, "accel", shape.accel);
  put(json, "kernel", shape.kernel);
  put(json, "disk_size_bytes", options.disk_size_bytes);
  put(json, "disk_iops", options.disk_iops);
  put(json, "disk_bytes_per_second", options.disk_bytes_per_second);
  for (const vm::DriveRequest& drive : options.drives) {
    json["drives"].push_back(
        {{"id", drive.source.id}, {"path", encode_bytes(drive.mount_path)}, {"read_only", drive.read_only}});
  }
  for (const vm::MountRequest& volume : options.volumes) {
    json["volumeMounts"].push_back({{"name", volume.source},
                                    {"path", encode_bytes(volume.mount_path)},
                                    {"read_only", volume.read_only}});
  }
  return json;
}

vm::StartOptions decode_start(const Json& json, const EntryFinder& find_entry) {
  vm::StartOptions options{
      .name = name_field(json, "name").value_or(""),
      .shape = decode_shape(json),
      .cold = json.value("cold", false),
      .disk_size_bytes = number_field(json, "disk_size_bytes", 0, INT64_MAX),
      .disk_iops = number_field(json, "disk_iops", 0, UINT32_MAX),
      .disk_bytes_per_second = number_field(json, "disk_bytes_per_second", 0, UINT64_MAX),
      .network = decode_network(json.value("network", Json::object())),
      .labels = decode_labels(json),
      .lifetime = decode_lifetime(json.value("lifetime", Json::object()))};
  if (options.disk_size_bytes) options.disk_size_bytes = round_up(*options.disk_size_bytes, kMiB);
  const Json drives = json.value("drives", Json::array());
  const Json volumes = json.value("volumeMounts", Json::array());
  if (drives.size() + volumes.size() >= vmm::kDiskSlots)
    fail(ErrorKind::kUsage, "a VM takes at most {} drives and volumes", vmm::kDiskSlots - 1);
  for (const Json& drive : drives)
    options.drives.push_back({find_entry(drive.at("id")), decode_mount_path(drive), drive.at("read_only")});
  for (const Json& volume : volumes) {
    options.volumes.push_back({volume.at("name"), decode_mount_path(volume), volume.at("read_only")});
    store::check_volume_name(options.volumes.back().source);
  }
  return options;
}

}  // namespace aenv::client
