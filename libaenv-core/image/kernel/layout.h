#pragma once

#include "base/codec.h"
#include "base/error.h"
#include "storage/store/store.h"

// Where kernels live. kernels/HEX/ is a kernel; kernels/names/NAME and kernels/default each hold an ID.
namespace aenv::kernel::layout {

constexpr const char* kRecord = "kernel.json";
constexpr const char* kImage = "vmlinux";
constexpr const char* kModules = "modules";
constexpr const char* kModuleDisk = "modules.lsmt";

inline Path kernels(const store::Store& store) { return store.root() / "kernels"; }
inline Path names(const store::Store& store) { return kernels(store) / "names"; }
inline Path default_pointer(const store::Store& store) { return kernels(store) / "default"; }
inline Path module(const Path& folder, const std::string& name) { return folder / kModules / (name + ".ko"); }
// The path of a note that records the state of the kernel's files when they last matched its ID.
inline Path verified_note(const store::Store& store, const Path& folder) {
  return store.cache() / "kernels" / folder.filename();
}

struct ModuleDiskRecord {
  Digest digest;
  uint64_t size_bytes = 0;
  uint64_t disk_size_bytes = 0;
};

inline void serialize(Codec& codec, ModuleDiskRecord& disk) {
  codec.required("digest", disk.digest);
  codec.required("size_bytes", disk.size_bytes);
  codec.required("disk_size_bytes", disk.disk_size_bytes);
}

// What kernel.json holds.
struct KernelRecord {
  Digest id;
  std::string version;
  std::vector<std::string> modules;  // their names, in the order in which to load them
  std::optional<ModuleDiskRecord> module_disk;
};

inline void serialize(Codec& codec, KernelRecord& record) {
  constexpr uint64_t kRecordFormat = 1;
  uint64_t format = kRecordFormat;
  codec.required("format", format);
  if (format != kRecordFormat) fail(ErrorCode::kDamaged, "this kernel was imported by a newer aenv");
  codec.required("id", record.id);
  codec.required("version", record.version);
  codec.required("modules", record.modules);
  codec.optional("module_disk", record.module_disk);
}

// A kernel's ID is the digest of a listing that has this line for its image, for each module that a boot
// needs, and then for the disk of modules.
inline std::string listing_line(std::string_view name, const Digest& content) {
  return std::string(name) + " " + content.hex() + "\n";
}

}  // namespace aenv::kernel::layout
