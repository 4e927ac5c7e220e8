#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/file.h"

namespace aenv::store {
class Store;
class Workspace;
}  // namespace aenv::store

// Guest kernels: finding one in the state directory, and importing one from a distribution's packages.
namespace aenv::kernel {

// A layer that holds an ext4 filesystem with all of a kernel's modules, laid out as /lib/modules/VERSION is.
struct ModuleDisk {
  Path file;
  Digest digest;
  uint64_t size_bytes = 0;       // of the file
  uint64_t disk_size_bytes = 0;  // of the disk that the guest sees
};

// A guest kernel is a folder that never changes: vmlinux, the modules that it needs to boot as
// modules/NAME.ko, the disk of all its modules, and a record, kernel.json.
struct Kernel {
  Digest id;                  // of the content, so the same on every host
  std::string version;        // as `uname -r` gives it
  Path image;                 // an ELF file
  std::vector<Path> modules;  // uncompressed, in the order in which to load them
  // A kernel that has no modules, or that an earlier release imported, has none.
  std::optional<ModuleDisk> module_disk;
};

// Finds the kernel whose name, ID (bare or after "sha256:"), ID prefix or version is `ref`. Without `ref`, it
// returns the kernel that was imported last, or else the one bundled with the installation. Throws kNotFound
// if no kernel matches, and kUsage if several do.
Kernel find(const store::Store& store, std::optional<std::string_view> ref = std::nullopt);

struct Listed {
  Kernel kernel;
  std::vector<std::string> names;
  bool bundled = false;
  bool is_default = false;
};
struct Listing {
  std::vector<Listed> kernels;
  std::vector<std::string> problems;  // a message for each kernel or name that is left out as unreadable
};
Listing list(const store::Store& store);

// Reads the kernel ID in kernels/names/NAME or kernels/default. Returns nullopt if the file does not exist.
std::optional<Digest> read_pointer(const Path& path);
// The kernel in one folder.
Kernel load(const Path& folder);

// Leases the disk's layer, and adds it to the workspace's store if it is not there.
void publish_module_disk(store::Workspace& workspace, const ModuleDisk& disk);

}  // namespace aenv::kernel
