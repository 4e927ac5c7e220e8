#include "vm/model/record.h"

#include <algorithm>
#include <array>

#include "base/damage.h"
#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "vm/model/outage.h"
#include "vm/model/claim.h"

namespace aenv::vm {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VolumeUse, name, id, slot, read_only)

namespace {

constexpr uint64_t kVmFormat = 1;
constexpr size_t kIdDigits = 16;
constexpr std::array<std::string_view, 5> kStateNames{"starting", "running", "paused", "failed", "lost"};

VmState parse_state(std::string_view text) {
  const auto* const found = std::find(kStateNames.begin(), kStateNames.end(), text);
  if (found == kStateNames.end()) fail(ErrorKind::kDamaged, "unknown state '{}'", text);
  return static_cast<VmState>(found - kStateNames.begin());
}

std::optional<ProcessId> process_field(const Json& json, const char* key) {
  const auto text = optional_field<std::string>(json, key);
  return text ? std::optional(ProcessId::parse(*text)) : std::nullopt;
}

VmRecord decode_vm(const Json& json) {
  if (const auto format = json.at("format").get<uint64_t>(); format > kVmFormat) {
    fail(ErrorKind::kFailed, "format {} is newer than this aenv knows; upgrade aenv", format);
  }
  VmRecord record;
  record.id = VmId::parse(json.at("id").get<std::string>()).value_or(VmId());
  json.at("name").get_to(record.name);
  json.at("created").get_to(record.created);
  json.at("source").get_to(record.source);
  record.state = parse_state(json.at("state").get<std::string>());
  json.at("failure").get_to(record.failure);
  json.at("disk_iops").get_to(record.limits.iops);
  json.at("disk_bytes_per_second").get_to(record.limits.bytes_per_second);
  record.network = json.value("network", NetworkChoice());
  record.online = json.value("online", false);
  record.isolation = json.value("isolation", vmm::Isolation());
  json.at("labels").get_to(record.labels);
  json.at("lifetime").get_to(record.lifetime);
  json.at("volumes").get_to(record.volumes);
  json.at("pool").get_to(record.pool);
  json.at("checkpoint").get_to(record.checkpoint);
  record.supervisor = process_field(json, "supervisor");
  record.vmm = process_field(json, "vmm");
  json.at("runtime").get_to(record.runtime);
  return record;
}

bool needs_supervisor(VmState state) { return state == VmState::kStarting || state == VmState::kRunning; }

}  // namespace

VmId VmId::random() { return VmId(random_hex(kIdDigits)); }

std::optional<VmId> VmId::parse(std::string_view text) {
  if (text.size() != kIdDigits || !is_lower_hex(text)) return std::nullopt;
  return VmId(std::string(text));
}

std::string_view to_string(VmState state) { return kStateNames.at(static_cast<size_t>(state)); }

std::vector<std::string> state_names() { return {kStateNames.begin(), kStateNames.end()}; }

bool VmRecord::writes_volumes() const {
  return std::ranges::count(volumes, false, &VolumeUse::read_only) > 0;
}

bool has_ended(const VmRecord& record) {
  return record.state == VmState::kFailed || record.state == VmState::kLost;
}

bool is_asleep(const VmRecord& record) {
  return record.state == VmState::kPaused && record.lifetime.paused_by == PauseCause::kIdle &&
         !record.lifetime.expired();
}

std::string metadata_of(const VmRecord& record) {
  return dump_json({{"id", record.id.text()},
                    {"name", record.name.empty() ? Json() : Json(record.name)},
                    {"created", record.created},
                    {"source", record.source.hex()},
                    {"labels", record.labels}}) +
         "\n";
}

void to_json(Json& json, const VmRecord& record) {
  json["format"] = kVmFormat;
  json["id"] = record.id.text();
  json["name"] = record.name;
  json["created"] = record.created;
  json["source"] = record.source;
  json["state"] = to_string(record.state);
  json["failure"] = record.failure;
  json["disk_iops"] = record.limits.iops;
  json["disk_bytes_per_second"] = record.limits.bytes_per_second;
  json["network"] = record.network;
  json["online"] = record.online;
  json["isolation"] = record.isolation;
  json["labels"] = record.labels;
  json["lifetime"] = record.lifetime;
  json["volumes"] = record.volumes;
  json["pool"] = record.pool;
  json["checkpoint"] = record.checkpoint;
  if (record.supervisor) json["supervisor"] = record.supervisor->to_string();
  if (record.vmm) json["vmm"] = record.vmm->to_string();
  json["runtime"] = record.runtime;
}

void from_json(const Json& json, VmRecord& record) { record = decode_vm(json); }

std::optional<VmRecord> VmFolder::read() const {
  const Path file = record_file();
  const auto text = read_file_if_exists(file);
  if (!text && path_exists(path_) && !path_exists(file))
    fail(ErrorKind::kDamaged, "{} is missing", file.native());
  if (!text) return std::nullopt;
  const Json json = parse_json(*text, file.native());
  VmRecord record = decoding(file.native(), [&] { return decode_vm(json); });
  // Whatever is done with it goes by this ID.
  if (record.id.text() != path_.filename()) fail(ErrorKind::kDamaged, "{} has the wrong ID", file.native());
  return record;
}

std::optional<VmRecord> VmFolder::observe() const {
  try {
    auto record = read();
    if (!record || !needs_supervisor(record->state)) return record;
    const auto lock = FileLock::try_acquire_existing(lock_file(), LockMode::kShared);
    if (!lock && path_exists(lock_file())) {
      add_awaited_source(store_.root(), *record);
      return record;
    }
    record = read();  // it may have paused just now
    if (record && needs_supervisor(record->state)) {
      record->state = VmState::kLost;
      record->failure = ran_elsewhere(*this, *record) ? "it was running when this state directory was copied"
                                                      : "its supervisor was killed, or the host went down";
    }
    return record;
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    // A running VM's record is not synced, so a power cut may leave it empty.
    return VmRecord{.id = VmId::parse(path_.filename().native()).value_or(VmId()),
                    .state = VmState::kLost,
                    .failure = error.what()};
  }
}

void VmFolder::write(const VmRecord& record, Durability durability) const {
  write_file_atomically(record_file(), dump_json(record, 2) + "\n",
                        record.writes_volumes() ? Durability::kPowerCut : durability);
}

Error not_running(const VmRecord& record) {
  const std::string& label = record.label();
  switch (record.state) {
    case VmState::kPaused:
      return {
          ErrorKind::kFailed,
          fmt::format("VM {0} is paused{1}; run `aenv-vm resume {0}`", label,
                      record.lifetime.paused_by == PauseCause::kRequest ? "" : ", since its time ran out")};
    case VmState::kFailed:
      return {ErrorKind::kFailed, fmt::format("VM {} has failed: {}", label, record.failure)};
    case VmState::kLost:
      // Only a record that could not be read has no time.
      return {
          record.created.empty() ? ErrorKind::kDamaged : ErrorKind::kFailed,
          fmt::format("VM {0} is lost: {1}; `aenv-vm recover {0}` saves its disk", label, record.failure)};
    default:
      return {ErrorKind::kRetry, fmt::format("VM {} is not answering yet", label)};
  }
}

}  // namespace aenv::vm
