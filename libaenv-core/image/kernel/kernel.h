#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/file.h"

namespace aenv::store {
class Store;
}

// Guest kernels: finding one in the state directory, and importing one from a distribution's packages.
namespace aenv::kernel {

// A guest kernel is a folder that never changes: vmlinux, modules/NAME.ko and a record, kernel.json.
struct Kernel {
  Digest id;                  // of the content, so the same on every host
  std::string version;        // as `uname -r` gives it
  Path image;                 // an ELF file
  std::vector<Path> modules;  // uncompressed, in the order in which to load them
};

// With `ref`, the kernel with that name, ID (bare or after "sha256:"), ID prefix or version. Without, the one
// imported last, or else the one bundled with the installation. None is kNotFound, and several are kUsage.
Kernel find(const store::Store& store, std::optional<std::string_view> ref = std::nullopt);

struct Listed {
  Kernel kernel;
  std::vector<std::string> names;
  bool bundled = false;
  bool is_default = false;
};
struct Listing {
  std::vector<Listed> kernels;
  std::vector<std::string> problems;  // with kernels and names that cannot be read, and are left out
};
Listing list(const store::Store& store);

// The ID in the file of a name or of the default, if there is that file.
std::optional<Digest> read_pointer(const Path& path);
// The kernel in one folder.
Kernel load(const Path& folder);

}  // namespace aenv::kernel
