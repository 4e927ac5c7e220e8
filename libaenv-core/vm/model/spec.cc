#include "vm/model/spec.h"

#include <algorithm>
#include <climits>
#include <set>

#include "base/text.h"
#include "base/units.h"
#include "storage/store/volume.h"
#include "vm/model/record.h"
#include "vmm/driver/vmm.h"
#include "vmm/host/host.h"
#include "vmm/host/machine_check.h"

namespace aenv::vm {
namespace {

// Converts to anything, so that trying to initialise an aggregate with more and more AnyMember values counts
// the aggregate's members.
struct AnyMember {
  template <typename T>
  operator T&() const {
    std::terminate();
  }
};

template <typename Aggregate, typename... Members>
constexpr size_t count_members() {
  if constexpr (requires { Aggregate{Members()..., AnyMember()}; }) {
    return count_members<Aggregate, Members..., AnyMember>();
  } else {
    return sizeof...(Members);
  }
}

constexpr size_t count_rows() {
  size_t count = 0;
  for_each_field([&](SpecField) { ++count; });
  return count;
}

// The members `shape` and `network` have a row for each of their own members.
static_assert(count_rows() ==
                  count_members<VmSpec>() - 2 + count_members<Shape>() + count_members<NetworkRequest>(),
              "every member of VmSpec needs a row in for_each_field");

template <typename T>
bool is_unset(const T& value) {
  if constexpr (requires { value.empty(); }) {
    return value.empty();
  } else {
    return !value;
  }
}

template <typename T>
void inherit_value(T& own, const T& parents) {
  if (is_unset(own)) own = parents;
}

void inherit_value(store::Labels& own, const store::Labels& parents) {
  own.insert(parents.begin(), parents.end());
}

void inherit_value(std::vector<Link>& own, const std::vector<Link>& parents) {
  std::vector<Link> merged = parents;
  for (const Link& link : own) {
    const auto same = std::ranges::find(merged, link.name, &Link::name);
    same == merged.end() ? merged.push_back(link) : void(*same = link);
  }
  own = std::move(merged);
}

// A record has a value for each kept field, so that a field that is unset and one that is zero are stored
// alike.
template <typename T>
T or_zero(const std::optional<T>& value) {
  return value.value_or(T());
}

template <typename T>
const T& or_zero(const T& value) {
  return value;
}

struct KeptFields {
  VmSpec spec;
};

void serialize(Codec& codec, KeptFields& fields) { serialize_kept(codec, fields.spec); }

std::string checked_mount_path(const std::string& path) {
  if (!path.starts_with('/') || path.find('\0') != std::string::npos)
    fail(ErrorCode::kUsage, "'{}' is not an absolute path", printable(path));
  return parse_mount_path(path);
}

Shape checked_shape(Shape shape) {
  if (shape.cpus) with_context("cpus", [&] { parse_cpus(std::to_string(*shape.cpus)); });
  if (shape.memory_bytes) shape.memory_bytes = parse_memory(std::to_string(*shape.memory_bytes));
  // An empty word stands for "auto".
  if (!shape.vmm.value_or("").empty())
    shape.vmm = with_context("vmm", [&] { return vmm::parse_vmm(*shape.vmm); });
  if (!shape.accel.value_or("").empty())
    shape.accel = with_context("accel", [&] { return vmm::parse_accel(*shape.accel); });
  return shape;
}

}  // namespace

uint32_t parse_cpus(std::string_view text) {
  return static_cast<uint32_t>(parse_count(text, 1, vmm::kMaxCpus));
}

uint64_t parse_memory(std::string_view text) {
  const uint64_t size = parse_size(text);
  if (size < vmm::kMinMemoryBytes || size > vmm::kMaxMemoryBytes) {
    fail(ErrorCode::kUsage, "'{}' is {}; a guest needs from 128M to 1T of memory", text, format_size(size));
  }
  return round_up(size, 2 * kMiB);
}

std::string parse_hostname(std::string_view text) {
  std::string name = to_lower(text);
  const auto is_label = [](std::string_view label) {
    return !label.empty() && !label.starts_with('-') && !label.ends_with('-') &&
           label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
  };
  if (name.size() > HOST_NAME_MAX || !std::ranges::all_of(split(name, '.'), is_label)) {
    fail(ErrorCode::kUsage,
         "'{}' is not a hostname: use at most {} letters and digits, with hyphens or dots between them",
         printable(text), HOST_NAME_MAX);
  }
  return name;
}

DriveRequest parse_drive(std::string_view text, const FindEntry& find_entry) {
  const MountRequest mount = parse_mount(text, "REF:PATH[:ro]");
  return {find_entry(mount.source), mount.mount_path, mount.read_only};
}

ServiceRequest parse_service(std::string_view text, const FindEntry& find_entry) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos || equals + 1 == text.size())
    fail(ErrorCode::kUsage, "'{}' is not NAME=REF", printable(text));
  std::string name = parse_link_name(text.substr(0, equals));
  return {std::move(name), find_entry(std::string(text.substr(equals + 1)))};
}

void serialize(Codec& codec, ServiceRequest& service) {
  codec.required("name", service.name);
  codec.required("id", service.source.id);
  codec.optional("env", service.env);
}

void serialize(Codec& codec, DriveRequest& drive) {
  codec.required("id", drive.source.id);
  codec.required("path", drive.mount_path);
  codec.required("read_only", drive.read_only);
}

void serialize(Codec& codec, VmSpec& spec) {
  for_each_field([&](SpecField field, auto& value) { codec.defaulted(field.key, value); }, spec);
}

void serialize_kept(Codec& codec, VmSpec& spec) {
  for_each_field(
      [&](SpecField field, auto& value) {
        if (field.fork != InFork::kKept) return;
        codec.is_reading() ? codec.defaulted(field.key, value) : codec.defaulted(field.key, or_zero(value));
      },
      spec);
}

Document describe_kept(VmSpec spec) { return Document::of(KeptFields{std::move(spec)}); }

VmSpec checked(VmSpec spec) {
  if (!spec.name.empty()) store::check_name(spec.name);
  if (!spec.hostname.empty()) spec.hostname = parse_hostname(spec.hostname);
  spec.shape = checked_shape(std::move(spec.shape));
  if (spec.disk_size_bytes > uint64_t{INT64_MAX}) fail(ErrorCode::kUsage, "the disk's size is too large");
  if (spec.disk_size_bytes) spec.disk_size_bytes = round_up(*spec.disk_size_bytes, kMiB);
  if (spec.disk_iops > UINT32_MAX) fail(ErrorCode::kUsage, "disk_iops can be at most {}", UINT32_MAX);
  if (spec.drives.size() + spec.volumes.size() > vmm::kDriveSlots)
    fail(ErrorCode::kUsage, "a VM takes at most {} drives and volumes", vmm::kDriveSlots);
  std::set<std::string> names;
  const auto take_name = [&](std::string& name) {
    name = parse_link_name(name);
    if (!names.insert(name).second) fail(ErrorCode::kUsage, "two links or services are named '{}'", name);
  };
  for (Link& link : spec.links) {
    take_name(link.name);
    if (link.is_service || !VmId::parse(link.vm))
      fail(ErrorCode::kUsage, "the link {} must give a VM's ID", link.name);
  }
  if (!spec.service_of.empty()) fail(ErrorCode::kUsage, "service_of cannot be given");
  for (ServiceRequest& service : spec.services) take_name(service.name);
  for (DriveRequest& drive : spec.drives) drive.mount_path = checked_mount_path(drive.mount_path);
  for (MountRequest& volume : spec.volumes) {
    store::check_volume_name(volume.source);
    volume.mount_path = checked_mount_path(volume.mount_path);
  }
  check(spec.network);
  return spec;
}

VmSpec inherit(VmSpec spec, VmSpec parent) {
  if (spec.network.reset) parent.network.limit.reset();
  for_each_field(
      [](SpecField field, auto& own, const auto& parents) {
        if (field.fork != InFork::kNotInherited) inherit_value(own, parents);
      },
      spec, parent);
  return spec;
}

VmSpec kept_fields_of(const VmSpec& spec) {
  VmSpec kept;
  for_each_field(
      [](SpecField field, auto& copy, const auto& value) {
        if (field.fork == InFork::kKept) copy = value;
      },
      kept, spec);
  return kept;
}

VmSpec without_fields_given_later(VmSpec spec) {
  for_each_field(
      [](SpecField field, auto& value) {
        if (field.pool == InPool::kGivenLater) value = {};
      },
      spec);
  return spec;
}

bool bypasses_pools(const VmSpec& spec) {
  bool bypasses = false;
  for_each_field(
      [&](SpecField field, const auto& value) {
        bypasses = bypasses || (field.pool == InPool::kBypasses && !is_unset(value));
      },
      spec);
  return bypasses;
}

std::string numbered_name(const std::string& name, uint64_t number) {
  return name.empty() ? name : fmt::format("{}-{}", name, number);
}

std::string name_in_batch(const std::string& name, uint64_t index, uint64_t count) {
  return count > 1 ? numbered_name(name, index + 1) : name;
}

}  // namespace aenv::vm
