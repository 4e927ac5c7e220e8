#include "storage/store/verification.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "base/sha256.h"
#include "storage/cache/stub.h"

namespace aenv::store {
namespace {

Path notes_folder(const Store& store) { return store.cache() / "verified"; }

Path note_of(const Store& store, const Digest& digest, const FileIdentity& file) {
  return notes_folder(store) / fmt::format("{}.{}", digest.hex(), file.content_stamp());
}

[[noreturn]] void refuse(const Digest& digest, std::string_view fault) {
  fail(ErrorCode::kDamaged, "layer {} {}; run `aenv-store fsck --repair`, then pull or make it again",
       digest.to_string(), fault);
}

// The identity of the layer's file if it needs verifying, else nullopt.
std::optional<FileIdentity> find_unverified(const Store& store, const Digest& digest) {
  const Path path = store.layer_path(digest);
  const auto file = FileIdentity::of(path);
  if (!file) refuse(digest, "is missing from the store");
  return path_exists(note_of(store, digest, *file)) || cache::is_stub(path) ? std::nullopt : file;
}

void read_layer(const Store& store, const Digest& digest) {
  const auto file = find_unverified(store, digest);
  if (!file) return;
  if (sha256_file(store.layer_path(digest)) != digest) refuse(digest, "does not match its digest");
  note_verified(store, digest, *file);
}

// Keeps concurrent starts from all hashing the same layers, as they would in a directory that was just
// restored.
std::optional<FileLock> lock_verification(const Store& store) try {
  return FileLock::acquire(store.run() / "verification.lock", LockMode::kExclusive);
} catch (const Error&) {
  return std::nullopt;  // the directory is full or read-only
}

}  // namespace

void verify_layers(const Store& store, std::span<const Digest> digests) try {
  std::vector<Digest> unverified;
  for (const Digest& digest : digests) {
    if (find_unverified(store, digest)) unverified.push_back(digest);
  }
  if (unverified.empty()) return;
  const auto lock = lock_verification(store);
  for_each_in_parallel(unverified.size(), std::min(count_cpus(), 8U),
                       [&](size_t i, const std::stop_token&) { read_layer(store, unverified[i]); });
} catch (const Error& error) {
  if (error.error_number() != EIO) throw;
  throw Error(ErrorCode::kDamaged, fmt::format("{}; run `aenv-store fsck`", error.what()), EIO);
}

bool has_sound_layer(const Store& store, const Digest& digest) try {
  if (!path_exists(store.layer_path(digest))) return false;
  verify_layers(store, {&digest, 1});
  return !cache::is_stub(store.layer_path(digest));
} catch (const Error& error) {
  if (error.code() != ErrorCode::kDamaged) throw;
  return false;
}

void note_verified(const Store& store, const Digest& digest, const FileIdentity& file) {
  ::mkdir(notes_folder(store).c_str(), 0755);
  ::mknod(note_of(store, digest, file).c_str(), S_IFREG | 0444, 0);
}

void mark_suspect(const Path& file) { ::utimensat(AT_FDCWD, file.c_str(), nullptr, 0); }

std::vector<Path> find_stale_notes(const Store& store) {
  std::vector<Path> stale;
  for (const std::string& name : list_directory(notes_folder(store))) {
    const auto digest = Digest::from_hex(name.substr(0, name.find('.')));
    const auto file = digest ? FileIdentity::of(store.layer_path(*digest)) : std::nullopt;
    if (!file || note_of(store, *digest, *file).filename() != name)
      stale.push_back(notes_folder(store) / name);
  }
  return stale;
}

}  // namespace aenv::store
