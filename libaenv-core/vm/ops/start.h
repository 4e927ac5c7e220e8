#pragma once

#include <variant>

#include "vm/ops/launcher.h"
#include "vm/model/mount_request.h"
#include "vmm/host.h"

namespace aenv::vm {

constexpr uint32_t kDefaultCpus = 1;
constexpr uint64_t kDefaultMemoryBytes = kGiB;

// What the user asked for in so many words. A snapshot that is otherwise is an error, where a mere setting
// yields to it.
struct Shape {
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_bytes;
  std::optional<std::string> vmm;  // as vmm::parse_vmm gives it
  std::optional<std::string> accel;
  std::optional<std::string> kernel;
};
uint32_t parse_cpus(std::string_view text);
uint64_t parse_memory(std::string_view text);

// The disk of an image or snapshot, to be mounted in the guest. Writes to it are the VM's own.
struct DriveRequest {
  store::Entry source;
  std::string mount_path;
  bool read_only = false;
};
// "REF:PATH[:ro]"
DriveRequest parse_drive(const store::Store& store, std::string_view text);

struct StartOptions {
  uint32_t count = 1;
  std::string name;  // with a count, "-1", "-2" and so on are added
  Shape shape;
  bool cold = false;
  std::optional<uint64_t> disk_size_bytes;
  std::vector<DriveRequest> drives;
  // A fork of a VM has that VM's limits, unless they are given.
  std::optional<uint64_t> disk_iops;
  std::optional<uint64_t> disk_bytes_per_second;
  NetworkRequest network;
  std::vector<MountRequest> volumes;
  store::Labels labels;  // over those of a VM that is forked
  LifetimeChange lifetime;
  std::string pool;  // they are to wait in this one
};

// A VM as it was at one instant. Any number of starts may use it while the capture's workspace lasts.
struct CapturedVm {
  VmRecord record;
  Checkpoint checkpoint;
  Path workspace_folder;
};

using Source = std::variant<store::Entry, VmId, CapturedVm>;
// A word that may be a VM or a REF. If it is both, that is kUsage.
Source resolve_source(const store::Store& store, std::string_view word);
Error no_such_source(std::string_view word);

// Starts VMs from an image, a snapshot, or one capture of another VM. All start, or none is left.
NewVms start_vms(const store::Store& store, const store::Settings& settings, const Source& source,
                 const StartOptions& options, Progress& progress);

// A digest of all that would shape a VM started so. A pool's member serves only the starts that have its key.
// This boots an image that has no cached boot yet.
Digest pool_key_of(const store::Store& store, const store::Settings& settings, const store::Entry& source,
                   const StartOptions& options, Progress& progress);

}  // namespace aenv::vm
