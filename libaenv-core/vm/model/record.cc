#include "vm/model/record.h"

#include <algorithm>
#include <array>

#include "base/damage.h"
#include "base/random.h"
#include "base/text.h"
#include "base/wall_time.h"
#include "vm/model/claim.h"
#include "vm/model/outage.h"
#include "vmm/driver/accelerator.h"

namespace aenv::vm {

namespace {

constexpr uint64_t kVmFormat = 1;
constexpr size_t kIdDigits = 16;
constexpr std::array<std::string_view, 5> kStateNames{"starting", "running", "paused", "failed", "lost"};

// What a guest and the hooks are told about a VM.
struct Metadata {
  const VmRecord& record;
};

void serialize(Codec& codec, Metadata& metadata) {
  const VmRecord& record = metadata.record;
  codec.defaulted("id", record.id);
  codec.defaulted("name", record.name.empty() ? std::nullopt : std::optional(record.name));
  codec.defaulted("created", record.created);
  codec.defaulted("source", record.source.hex());
  codec.defaulted("labels", record.labels);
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

VmRecord after_replacing(VmRecord record) {
  if (auto replaced = std::exchange(record.replaces, std::nullopt)) {
    record.id = replaced->id;
    record.name = std::move(replaced->name);
    record.created = std::move(replaced->created);
    record.volumes = std::move(replaced->volumes);
    record.reset_at = replaced->reset_at;
  }
  return record;
}

std::map<std::string, VmId> services_of(const VmRecord& record) {
  std::map<std::string, VmId> services;
  for (const Link& link : record.kept.links) {
    if (const auto id = VmId::parse(link.vm); id && link.is_service) services.emplace(link.name, *id);
  }
  return services;
}

bool has_ended(const VmRecord& record) {
  return record.state == VmState::kFailed || record.state == VmState::kLost;
}

bool is_asleep(const VmRecord& record) {
  return record.state == VmState::kPaused && record.lifetime.paused_by == PauseCause::kIdle &&
         !record.lifetime.expired();
}

std::string metadata_of(const VmRecord& record) { return to_json_text(Metadata{record}) + "\n"; }

Profile profile_of(const store::Store& store, const VmRecord& record) {
  return read_profile({store, record.id}).value_or(Profile{.template_id = record.source.hex()});
}

VmSpec spec_of(const VmRecord& record, std::optional<Profile> profile) {
  VmSpec spec = record.kept;
  // A fork gets services of its own, and is nobody's service.
  std::erase_if(spec.links, [](const Link& link) { return link.is_service; });
  spec.service_of.clear();
  spec.forked_from = record.id.text();
  spec.labels = record.labels;
  spec.profile = std::move(profile);
  spec.network = {.mode = record.network.mode, .limit = record.network.limit};
  spec.strict_confinement = record.isolation.strictness == vmm::Strictness::kStrict;
  spec.virtualized = !vmm::is_emulated(record.checkpoint.machine);
  return spec;
}

VmSpec spec_of(const store::Store& store, const VmRecord& record) {
  return spec_of(record, read_profile({store, record.id}));
}

void serialize(Codec& codec, VmId& id) {
  codec.as_text(id, std::mem_fn(&VmId::text), [](const std::string& text) {
    auto parsed = VmId::parse(text);
    if (!parsed) Codec::reject("the ID of a VM");
    return std::move(*parsed);
  });
}

void serialize(Codec& codec, VmState& state) { codec.as_word(state, kStateNames); }

void serialize(Codec& codec, VolumeUse& use) {
  codec.required("name", use.name);
  codec.required("id", use.id);
  codec.required("slot", use.slot);
  codec.required("read_only", use.read_only);
}

void serialize(Codec& codec, Replaced& replaced) {
  codec.required("id", replaced.id);
  codec.required("name", replaced.name);
  codec.required("created", replaced.created);
  codec.required("volumes", replaced.volumes);
  codec.required("reset_at_ms", replaced.reset_at);
}

void serialize(Codec& codec, VmRecord& record) {
  codec.format("format", kVmFormat);
  codec.required("id", record.id);
  codec.required("name", record.name);
  codec.required("created", record.created);
  codec.required("source", record.source);
  codec.required("state", record.state);
  codec.required("failure", record.failure);
  serialize_kept(codec, record.kept);
  codec.defaulted("network", record.network);
  codec.defaulted("online", record.online);
  codec.defaulted("isolation", record.isolation);
  codec.required("labels", record.labels);
  codec.required("lifetime", record.lifetime);
  codec.required("volumes", record.volumes);
  codec.required("pool", record.pool);
  codec.required("checkpoint", record.checkpoint);
  codec.required("runtime", record.runtime);
  codec.optional("supervisor", record.supervisor);
  codec.optional("vmm", record.vmm);
  codec.optional("sent_copies", record.sent_copies);
  codec.optional("reset_at_ms", record.reset_at);
  codec.optional("replaces", record.replaces);
}

std::optional<VmRecord> VmFolder::read() const {
  const Path file = record_file();
  const auto text = read_file_if_exists(file);
  if (!text && path_exists(path_) && !path_exists(file))
    fail(ErrorCode::kDamaged, "{} is missing", file.native());
  if (!text) return std::nullopt;
  auto record = from_json_text<VmRecord>(*text, file.native());
  const bool has_own_id = record.id.text() == path_.filename();
  if (has_own_id && !record.replaces) return record;
  if (std::filesystem::is_symlink(path_)) return std::nullopt;  // it was a stand-in
  if (has_own_id) return record;
  // A reset moves the stand-in's folder into the old VM's place first, and then writes the record again.
  if (record.replaces && record.replaces->id.text() == path_.filename()) return after_replacing(record);
  // Callers act on the ID in the record, so with a wrong ID they would act on another VM.
  fail(ErrorCode::kDamaged, "{} has the wrong ID", file.native());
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
    if (!FileLock::try_acquire_existing(reset_lock_file(), LockMode::kShared) &&
        path_exists(reset_lock_file()))
      return record;
    const auto supervisor = record->supervisor;
    record = read();  // it may have paused or been reset just now
    if (record && supervisor && record->supervisor && supervisor->pid != record->supervisor->pid)
      return record;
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
  write_file_atomically(record_file(), to_json_text(record, 2) + "\n",
                        record.writes_volumes() ? Durability::kPowerCut : durability);
}

void check_not_reset(const VmRecord& record, Milliseconds age) {
  if (record.reset_at > wall_time().time_since_epoch() - age)
    fail(ErrorCode::kFailed, "VM {} has been reset", record.label());
}

Error not_running(const VmRecord& record) {
  const std::string& label = record.label();
  switch (record.state) {
    case VmState::kPaused:
      return {
          ErrorCode::kFailed,
          fmt::format("VM {0} is paused{1}; run `aenv-vm resume {0}`", label,
                      record.lifetime.paused_by == PauseCause::kRequest ? "" : ", since its time ran out")};
    case VmState::kFailed:
      return {ErrorCode::kFailed, fmt::format("VM {} has failed: {}", label, record.failure)};
    case VmState::kLost:
      // Only a record that could not be read has no creation time.
      return {
          record.created.empty() ? ErrorCode::kDamaged : ErrorCode::kFailed,
          fmt::format("VM {0} is lost: {1}; `aenv-vm recover {0}` saves its disk", label, record.failure)};
    default:
      return {ErrorCode::kRetry, fmt::format("VM {} is not answering yet", label)};
  }
}

}  // namespace aenv::vm
