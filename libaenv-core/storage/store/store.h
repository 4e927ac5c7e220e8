#pragma once

// storage/ keeps the bytes of disks and of guests' memory, and knows nothing of VMMs, registries or HTTP.
//   cache/  Reads remote layers: their stubs, the files of cached blocks, and the client of the fetcher.
//   layer/  The overlaybd formats: sealed layers, stacks of them, compression, and the writable upper.
//   store/  The state directory: layers by digest, records, names, volumes, leases and garbage collection.
//   block/  The block daemon, which serves stacks over ublk, FUSE and NBD, and its client.
// This file has the layout of the state directory.

#include <optional>

#include "base/digest.h"
#include "base/file.h"
#include "base/lock.h"

namespace aenv::store {

// The layout of a state directory, as aenv-state(5) describes it. Cheap to copy.
class Store {
 public:
  static constexpr uint64_t kFormatVersion = 1;

  // The absolute path of the state directory: `chosen` if given, else AENV_STATE_DIR, else the user's
  // default.
  static Path locate(const std::optional<Path>& chosen);
  // Opens a state directory, and sets it up if it is missing or empty. A directory of a newer format, or on a
  // network filesystem, is refused and left untouched.
  static Store open(const Path& root);

  [[nodiscard]] const Path& root() const { return root_; }
  [[nodiscard]] Path layers() const { return root_ / "layers"; }
  [[nodiscard]] Path images() const { return root_ / "images"; }
  [[nodiscard]] Path snapshots() const { return root_ / "snapshots"; }
  [[nodiscard]] Path names() const { return root_ / "names"; }
  // The files that a server keeps, such as its credentials. Only the folder's owner can enter it.
  [[nodiscard]] Path api() const { return root_ / "api"; }
  [[nodiscard]] Path vms() const { return root_ / "vms"; }
  [[nodiscard]] Path kernels() const { return root_ / "kernels"; }
  // Whatever is here can be made again.
  [[nodiscard]] Path cache() const { return root_ / "cache"; }
  // Sockets, locks and the daemon's files.
  [[nodiscard]] Path run() const { return root_ / "run"; }
  [[nodiscard]] Path tmp() const { return root_ / "tmp"; }

  [[nodiscard]] Path layer_path(const Digest& digest) const { return layers() / digest.hex(); }
  // The damaged files that `aenv-store fsck --repair` set aside. The folder is created on demand.
  [[nodiscard]] Path damaged() const { return root_ / "damaged"; }
  [[nodiscard]] Path derived() const { return cache() / "derived"; }
  // The folder for files derived from one image or snapshot, such as cached boots. It is removed with the
  // record. Until then, gc keeps every layer whose digest appears in one of the folder's "*.json" files.
  [[nodiscard]] Path derived_from(const Digest& record_id) const { return derived() / record_id.hex(); }

  // Keeps gc from removing a layer or a record just as someone starts to use it. Hold it shared, and briefly,
  // to take a lease or set a name. Hold it exclusively to remove records or layers.
  [[nodiscard]] FileLock lock_collection(LockMode mode) const;
  // Keeps a pull that is rewriting a remote layer's stub from overwriting another pull's stub, or the
  // downloaded layer. Hold it, briefly, to add a stub or to put anything in a stub's place.
  [[nodiscard]] FileLock lock_stubs() const;

 private:
  explicit Store(Path root) : root_(std::move(root)) {}
  void initialize() const;

  Path root_;
};

}  // namespace aenv::store
