#pragma once

#include <optional>

#include "base/digest.h"
#include "base/file.h"
#include "base/lock.h"

namespace aenv::store {

// The layout of a state directory, as aenv-state(5) describes it. Cheap to copy.
class Store {
 public:
  static constexpr uint64_t kFormatVersion = 1;

  // `chosen`, else AENV_STATE_DIR, else the user's default. Absolute.
  static Path locate(const std::optional<Path>& chosen);
  // Sets up a missing or empty folder. One of a newer format, or on a network filesystem, is refused
  // untouched.
  static Store open(const Path& root);

  [[nodiscard]] const Path& root() const { return root_; }
  [[nodiscard]] Path layers() const { return root_ / "layers"; }
  [[nodiscard]] Path images() const { return root_ / "images"; }
  [[nodiscard]] Path snapshots() const { return root_ / "snapshots"; }
  [[nodiscard]] Path names() const { return root_ / "names"; }
  // What a server keeps. Only its owner can enter it.
  [[nodiscard]] Path api() const { return root_ / "api"; }
  [[nodiscard]] Path vms() const { return root_ / "vms"; }
  [[nodiscard]] Path kernels() const { return root_ / "kernels"; }
  // Whatever is here can be made again.
  [[nodiscard]] Path cache() const { return root_ / "cache"; }
  // Sockets, locks and the daemon's files.
  [[nodiscard]] Path run() const { return root_ / "run"; }
  [[nodiscard]] Path tmp() const { return root_ / "tmp"; }

  [[nodiscard]] Path layer_path(const Digest& digest) const { return layers() / digest.hex(); }
  // What `aenv-store fsck --repair` set aside. It is made on demand.
  [[nodiscard]] Path damaged() const { return root_ / "damaged"; }
  [[nodiscard]] Path derived() const { return cache() / "derived"; }
  // What was derived from one image or snapshot. It is removed with the record, and until then every layer
  // whose digest stands in one of its "*.json" files is kept.
  [[nodiscard]] Path derived_from(const Digest& record_id) const { return derived() / record_id.hex(); }

  // Held shared, and briefly, to take a lease or set a name; held exclusively to remove records or layers.
  [[nodiscard]] FileLock lock_collection(LockMode mode) const;
  // Held, briefly, to add the stub of a remote layer or to put anything in its place.
  [[nodiscard]] FileLock lock_stubs() const;

 private:
  explicit Store(Path root) : root_(std::move(root)) {}
  void initialize() const;

  Path root_;
};

}  // namespace aenv::store
