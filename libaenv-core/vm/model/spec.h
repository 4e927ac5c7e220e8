#pragma once

// vm/ is one VM on one host. model/ is what a VM is and how the state directory stores it, ops/ is what
// callers do to VMs, supervisor/ is the process beside each VMM, and doctor/ tries out the host.
//
// This file has the spec. To add an option of `start`, give VmSpec a member and for_each_field a row, add the
// flag to cli/vm_options.cc, and use the value where it takes effect.

#include <optional>
#include <string>
#include <vector>

#include "storage/store/catalog.h"
#include "storage/store/labels.h"
#include "vm/model/lifetime.h"
#include "vm/model/link.h"
#include "vm/model/mount_request.h"
#include "vm/model/network_choice.h"
#include "vm/model/profile.h"

namespace aenv::vm {

constexpr uint32_t kDefaultCpus = 1;
constexpr uint64_t kDefaultMemoryBytes = kGiB;

// The machine that a user has asked for explicitly. Starting a snapshot that has a different machine is then
// an error. The settings of the same names are only defaults for a boot, and a snapshot overrides them.
struct Shape {
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_bytes;
  std::optional<std::string> vmm;  // as vmm::parse_vmm gives it
  std::optional<std::string> accel;
  std::optional<std::string> kernel;
};

uint32_t parse_cpus(std::string_view text);
uint64_t parse_memory(std::string_view text);
// Checks a hostname, and returns it in lower case.
std::string parse_hostname(std::string_view text);

// The disk of an image or snapshot, to be mounted in the guest. Writes to it are the VM's own.
struct DriveRequest {
  store::Entry source;  // its JSON has only the ID, by which a server loads the record
  std::string mount_path;
  bool read_only = false;
};

// Gives the image or snapshot that a REF means, or throws.
using FindEntry = std::function<store::Entry(const std::string& ref)>;
// Parses "REF:PATH[:ro]".
DriveRequest parse_drive(std::string_view text, const FindEntry& find_entry);

// A clone of an image or snapshot, which each new VM gets for itself and reaches by this name.
struct ServiceRequest {
  std::string name;
  store::Entry source;           // its JSON has only the ID, by which a server loads the record
  std::vector<std::string> env;  // "KEY=VALUE", for the entrypoint of an image
};
// Parses "NAME=REF".
ServiceRequest parse_service(std::string_view text, const FindEntry& find_entry);

// Everything that can be asked of a new VM. An empty field asks for nothing.
struct VmSpec {
  std::string name;
  std::string hostname;  // if empty, the guest goes by the name or the ID
  store::Labels labels;
  LifetimeChange lifetime;
  std::optional<Profile> profile;
  Shape shape;
  bool cold = false;
  std::optional<uint64_t> disk_size_bytes;
  std::vector<DriveRequest> drives;
  std::vector<MountRequest> volumes;
  std::optional<uint64_t> disk_iops;
  std::optional<uint64_t> disk_bytes_per_second;
  NetworkRequest network;
  std::string init;  // the program that runs as the guest's init, or "systemd"
  std::vector<Link> links;
  std::vector<ServiceRequest> services;
  // The remaining fields have no command-line option. The next two are IDs of VMs, which may be gone.
  std::string forked_from;
  std::string service_of;
  // The last two keep a fork from being less isolated than its
  // parent, on any node.
  bool strict_confinement = false;
  bool virtualized = false;  // the VM may not be emulated unless `accel` asks for that
};

// Where a fork gets a field's value from, if the fork's own spec leaves it empty.
enum class InFork {
  kNotInherited,  // nowhere, or from the parent's memory and disks
  // From the parent's `VmRecord::kept`, which stores the value as it is, and where the supervisor finds it
  // too. This is the choice for a new option that forks inherit.
  kKept,
  kFromRecord,  // from another field of the parent's record, which `spec_of` must copy
};

// How a field bears on the use of a pool's member, which is running already.
enum class InPool {
  // A member is taken only if this value would have produced an identical VM. `pool_key` compares the record
  // and the launch plan, so the value must end up in one of those two, as a kKept value does.
  kMustMatch,
  // The member gets the value in the Adopt request, which carries every kKept field. Its supervisor then
  // sends the agent a new Hello, which is the value's only chance to take effect.
  kGivenLater,
  kBypasses,  // a start that sets the field takes no member
};

struct SpecField {
  const char* key;  // in JSON, which pools and VM records store, so it may not change
  InFork fork;
  InPool pool;
};

// The one list of a spec's fields. The JSON for servers and pools, what a VM's record keeps, what a fork
// inherits and what a pool's member must match are all derived from it. `visit` gets each SpecField, and then
// that field of each of `specs`.
template <typename Visit, typename... Specs>
constexpr void for_each_field(Visit&& visit, Specs&... specs) {
  const auto row = [](const char* key, InFork fork, InPool pool) { return SpecField{key, fork, pool}; };
  using enum InFork;
  using enum InPool;
  visit(row("name", kNotInherited, kGivenLater), specs.name...);
  visit(row("hostname", kKept, kGivenLater), specs.hostname...);
  visit(row("labels", kFromRecord, kGivenLater), specs.labels...);
  visit(row("lifetime", kNotInherited, kGivenLater), specs.lifetime...);
  visit(row("profile", kFromRecord, kGivenLater), specs.profile...);
  visit(row("cpus", kNotInherited, kMustMatch), specs.shape.cpus...);
  visit(row("memory_bytes", kNotInherited, kMustMatch), specs.shape.memory_bytes...);
  visit(row("vmm", kNotInherited, kMustMatch), specs.shape.vmm...);
  visit(row("accel", kNotInherited, kMustMatch), specs.shape.accel...);
  visit(row("kernel", kNotInherited, kMustMatch), specs.shape.kernel...);
  visit(row("cold", kNotInherited, kBypasses), specs.cold...);
  visit(row("disk_size_bytes", kNotInherited, kBypasses), specs.disk_size_bytes...);
  visit(row("drives", kNotInherited, kBypasses), specs.drives...);
  visit(row("volumes", kNotInherited, kBypasses), specs.volumes...);
  visit(row("disk_iops", kKept, kMustMatch), specs.disk_iops...);
  visit(row("disk_bytes_per_second", kKept, kMustMatch), specs.disk_bytes_per_second...);
  visit(row("net", kFromRecord, kMustMatch), specs.network.mode...);
  visit(row("policy", kNotInherited, kMustMatch), specs.network.policy...);
  visit(row("reset_policy", kNotInherited, kMustMatch), specs.network.reset...);
  visit(row("policy_limit", kFromRecord, kMustMatch), specs.network.limit...);
  visit(row("required_rules", kNotInherited, kMustMatch), specs.network.required...);
  visit(row("init", kNotInherited, kMustMatch), specs.init...);
  visit(row("links", kKept, kBypasses), specs.links...);
  visit(row("services", kNotInherited, kBypasses), specs.services...);
  visit(row("forked_from", kKept, kGivenLater), specs.forked_from...);
  visit(row("service_of", kKept, kGivenLater), specs.service_of...);
  visit(row("strict_confinement", kFromRecord, kMustMatch), specs.strict_confinement...);
  visit(row("virtualized", kFromRecord, kMustMatch), specs.virtualized...);
}

void serialize(Codec& codec, VmSpec& spec);
// Reads or writes only the fields that are kKept, as fields of the codec's object.
void serialize_kept(Codec& codec, VmSpec& spec);
// Returns the fields that are kKept as a JSON object of their own.
Document describe_kept(VmSpec spec);

// Throws kUsage for a value that no command line could have given, and returns the spec in canonical form.
VmSpec checked(VmSpec spec);
// The spec of a fork: `spec`, with what it inherits from `parent`. Labels and links are merged, and the
// fork's own win.
VmSpec inherit(VmSpec spec, VmSpec parent);
// A spec with only the fields that are kKept.
VmSpec kept_fields_of(const VmSpec& spec);
VmSpec without_fields_given_later(VmSpec spec);
bool bypasses_pools(const VmSpec& spec);

// "NAME-NUMBER", for one of several VMs that are started under one name. An empty name stays empty.
std::string numbered_name(const std::string& name, uint64_t number);
// The name of the VM with this index, from 0, among `count` that one command starts. A single VM gets no
// number.
std::string name_in_batch(const std::string& name, uint64_t index, uint64_t count);

}  // namespace aenv::vm
