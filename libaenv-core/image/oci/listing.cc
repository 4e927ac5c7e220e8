#include "image/oci/listing.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "base/parallel.h"
#include "base/sha256.h"
#include "image/oci/published.h"

namespace aenv::image {
namespace {

constexpr size_t kParallelRequests = 16;

const char* kind_of(const repo::Manifest& manifest) {
  if (!manifest.config) return "index";
  if (is_snapshot(manifest)) return "snapshot";
  return repo::is_image_config(*manifest.config) ? "image" : "artifact";
}

// Fetches a manifest once, however many names it has, because some registries rate-limit such fetches.
class Describer {
 public:
  explicit Describer(repo::Repository& repository) : repository_(repository) {}

  // Fills in every field of `entry` except its name. Thread-safe.
  void describe(const std::string& name, ListedName& entry) {
    const std::optional<Digest> digest = repository_.peek_digest(name);
    if (!digest) return fetch(name, entry);
    Known& known = known_as(*digest);
    const std::lock_guard lock(known.mutex);
    if (known.entry.manifest == *digest && !known.entry.kind.empty()) {
      entry = known.entry;
    } else {
      fetch(name, entry);
      known.entry = entry;
    }
  }

 private:
  struct Known {
    // Held during the fetch, so that another name of the same manifest waits for it and does not fetch it
    // too.
    std::mutex mutex;
    ListedName entry;
  };

  Known& known_as(const Digest& digest) {
    const std::lock_guard lock(mutex_);
    return known_[digest];
  }

  void fetch(const std::string& name, ListedName& entry) {
    const std::string text = repository_.manifest_named(name);
    entry.manifest = sha256(text);
    const repo::Manifest manifest = repo::parse_manifest(text);
    entry.kind = kind_of(manifest);
    for (const repo::Descriptor& blob : manifest.layers) entry.size_bytes += blob.size_bytes;
  }

  repo::Repository& repository_;
  // Guards the map known_, to which any thread may add.
  std::mutex mutex_;
  std::map<Digest, Known> known_;
};

}  // namespace

void serialize(Codec& codec, ListedName& entry) {
  codec.required("name", entry.name);
  codec.required("kind", entry.kind);
  codec.required("manifest", entry.manifest);
  codec.required("size_bytes", entry.size_bytes);
}

std::vector<ListedName> describe_names(repo::Repository& repository, const std::vector<std::string>& names) {
  std::vector<ListedName> listed(names.size());
  Describer describer(repository);
  for_each_in_parallel(names.size(), kParallelRequests, [&](size_t i, const std::stop_token&) {
    try {
      describer.describe(names[i], listed[i]);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kNotFound) return;
      if (error.code() != ErrorCode::kDamaged) throw;
      listed[i].kind = "damaged";
    }
    listed[i].name = names[i];
  });
  std::erase_if(listed, [](const ListedName& entry) { return entry.name.empty(); });
  return listed;
}

}  // namespace aenv::image
