#include "storage/store/store.h"

#include <cstdlib>

#include "base/distribution.h"
#include "base/error.h"
#include "base/text.h"
#include "storage/store/copies.h"

namespace aenv::store {
namespace {

std::optional<Path> path_from_environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return Path(value);
}

Path default_root() {
  if (const auto root = path_from_environment("AENV_STATE_DIR")) return *root;
  if (::geteuid() == 0) return "/var/lib/aenv";
  if (const auto state = path_from_environment("XDG_STATE_HOME")) return *state / "aenv";
  if (const auto home = path_from_environment("HOME")) return *home / ".local/state/aenv";
  fail(ErrorCode::kUsage, "no state directory, since HOME is not set; give --state-dir or AENV_STATE_DIR");
}

}  // namespace

Path Store::locate(const std::optional<Path>& chosen) {
  if (chosen && chosen->empty()) fail(ErrorCode::kUsage, "--state-dir is empty");
  const Path root =
      std::filesystem::weakly_canonical(std::filesystem::absolute(chosen ? *chosen : default_root()));
  return root.has_filename() ? root : root.parent_path();
}

Store Store::open(const Path& root) {
  // On a network filesystem an exclusive lock fails, a Unix socket does not work from another host, and a
  // file that is deleted while it is open keeps its folder from being removed.
  if (const auto filesystem = network_filesystem_of(root)) {
    fail(ErrorCode::kUsage,
         "the state directory {} is on {}, and must be on a local filesystem; set AENV_STATE_DIR, as in "
         "`export "
         "AENV_STATE_DIR=/var/tmp/aenv-$USER`",
         root.native(), *filesystem);
  }
  Store store(root);
  const auto format = read_file_if_exists(root / "format", kKiB);
  if (format) {
    const auto version = parse_unsigned(trim(*format));
    if (!version) fail(ErrorCode::kDamaged, "{} does not hold a format version", (root / "format").native());
    if (*version > kFormatVersion) {
      fail(ErrorCode::kFailed,
           "the state directory {} has format {}, and this aenv knows only {}; upgrade aenv", root.native(),
           *version, kFormatVersion);
    }
  }
  // Archives and CI caches drop empty folders, so create any folder that is missing.
  bool whole = format.has_value();
  for (const Path& folder : {store.layers(), store.images(), store.snapshots(), store.names(), store.vms(),
                             store.kernels(), store.cache(), store.run(), store.tmp()}) {
    if (path_exists(folder)) continue;
    make_directories(root, 0700);
    make_directories(folder, 0700);
    whole = false;
  }
  if (!whole) store.initialize();
  separate_from_original(store);
  return store;
}

void Store::initialize() const {
  write_file_atomically(root_ / "format", fmt::format("{}\n", kFormatVersion));
  if (::access(root_.parent_path().c_str(), R_OK) == 0) sync_path(root_.parent_path());
}

FileLock Store::lock_collection(LockMode mode) const { return FileLock::acquire(run() / "gc.lock", mode); }

FileLock Store::lock_stubs() const { return FileLock::acquire(run() / "stubs.lock", LockMode::kExclusive); }

}  // namespace aenv::store
