#include "image/repo/object_repository.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/text.h"
#include "image/repo/claim.h"

// The store has no locks or transactions, and pushes and prunes may run on many hosts at once. A blob is safe
// from a prune while any of these lists it: a name, the claim of a push in progress (claim.h), a note of what
// a name recently meant, or a lease. A push claims its blobs, uploads them, writes its notes, moves the name,
// and only then drops its claim. A prune claims the blobs that it means to remove, and then reads claims,
// names and notes in that order, so it cannot miss a blob that passes from one to the next. This assumes that
// every client sees a write as soon as it has returned.

namespace aenv::repo {
namespace {

constexpr uint64_t kFormatVersion = 1;
constexpr const char* kFormatKey = "aenv-repository";
constexpr size_t kParallelRequests = 16;
constexpr auto kMaxWaitForPrune = std::chrono::minutes(10);
// No single upload takes this long.
constexpr auto kUnfinishedLife = std::chrono::hours(24);
constexpr const char* kNotesFolder = "recent";
constexpr size_t kNoteDigits = 32;
constexpr const char* kLeasesFolder = "leases";

std::string object_key(const Digest& digest) { return "objects/" + digest.hex(); }
std::string name_key(const std::string& name) { return "names/" + name; }
std::string note_key(const std::string& id) { return fmt::format("{}/{}", kNotesFolder, id); }
std::string lease_key(const std::string& id) { return fmt::format("{}/{}", kLeasesFolder, id); }

// Whether the store holds a repository. A repository of a later format is refused.
bool has_repository(ObjectStore& store) {
  const auto text = store.get(kFormatKey, kKiB);
  if (!text) return false;
  const auto version = parse_unsigned(trim(*text));
  if (!version) fail(ErrorCode::kDamaged, "its file {} holds no version number", kFormatKey);
  if (*version > kFormatVersion) {
    fail(ErrorCode::kFailed,
         "the repository has format {}, which is newer than this aenv knows; upgrade aenv", *version);
  }
  return true;
}

void require_repository(ObjectStore& store) {
  if (!has_repository(store)) fail(ErrorCode::kNotFound, "there is no repository there; aenv-push makes one");
}

// The objects that a manifest needs, including the manifest itself.
std::vector<Descriptor> objects_of(const std::string& manifest_text) {
  Manifest manifest = parse_manifest(manifest_text);
  if (!manifest.config) fail(ErrorCode::kDamaged, "it is an index, which aenv never writes");
  manifest.layers.push_back(*manifest.config);
  manifest.layers.push_back({.digest = sha256(manifest_text), .size_bytes = manifest_text.size()});
  return manifest.layers;
}

// Runs `work`, and ignores damage. A damaged name or note must not keep anyone from replacing or removing it.
template <typename Work>
void unless_damaged(Work work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDamaged) throw;
  }
}

// Call this just before a name changes. It stores one note with the name's present manifest and one with its
// next manifest. The second note is needed because a concurrent push may replace the next manifest without
// ever having seen it, and would then write no note for it. Each note has a key of its own, so that a prune
// that removes a lapsed note cannot remove a fresh one.
void note_change(ObjectStore& store, const std::string& name, const std::optional<std::string>& next) {
  std::optional<std::string> present;
  unless_damaged([&] { present = store.get(name_key(name), kMaxManifestBytes); });
  if (present == next) return;
  for (const std::optional<std::string>& manifest : {present, next}) {
    if (manifest) store.put(note_key(random_hex(kNoteDigits)), *manifest);
  }
}

class ObjectUpload final : public Upload {
 public:
  explicit ObjectUpload(ObjectStore& store) : store_(store), claim_(store, Claim::Purpose::kPush) {
    if (has_repository(store_)) return;
    // Refuse a place that already has files in these folders, because a prune would take them for ours and
    // remove them.
    for (const char* folder : {"objects", "names"}) {
      // The files are ours after all if another push has just made the repository.
      if (!store_.list(folder).empty() && !has_repository(store_)) {
        fail(ErrorCode::kFailed, "it has other files in {}/, and is no repository; choose an empty place",
             folder);
      }
    }
    store_.put(kFormatKey, fmt::format("{}\n", kFormatVersion));
  }

  void expect(const std::vector<Digest>& digests) override { protect({digests.begin(), digests.end()}); }

  bool has_blob(const Descriptor& blob) override {
    if (!is_protected(blob.digest)) protect({blob.digest});
    return is_stored(blob);
  }

  void put_blob(const Descriptor& blob, int fd) override {
    store_.put_blob(object_key(blob.digest), blob, fd);
  }

  void commit(const std::string& name, const std::string& manifest) override {
    const std::vector<Descriptor> needed = objects_of(manifest);
    std::set<Digest> digests;
    for (const Descriptor& blob : needed) digests.insert(blob.digest);
    // If this process was stopped for long, its claim has lapsed meanwhile. So the blobs are claimed and
    // checked once more.
    protect(digests);
    store_.put(object_key(sha256(manifest)), manifest);
    for_each_in_parallel(needed.size(), kParallelRequests, [&](size_t i, const std::stop_token&) {
      if (!is_stored(needed[i])) {
        fail(ErrorCode::kRetry, "{} was removed while we pushed; push again", needed[i].digest.to_string());
      }
    });
    note_change(store_, name, manifest);
    claim_.while_unbroken();
    store_.put(name_key(name), manifest);
  }

 private:
  // A blob that we may not read counts as missing, so it is sent again and replaced.
  bool is_stored(const Descriptor& blob) {
    const std::string key = object_key(blob.digest);
    return store_.size_of(key) == blob.size_bytes && store_.is_readable(key);
  }

  bool is_protected(const Digest& digest) {
    const std::lock_guard lock(mutex_);
    return protected_.contains(digest);
  }

  // Claims these blobs. A prune that did not see our claim in time lists them in its own claim, and we then
  // wait for it to finish.
  void protect(const std::set<Digest>& digests) {
    claim_.add(digests);
    const Deadline deadline = Deadline::after(kMaxWaitForPrune);
    for (Milliseconds interval{50};; interval = std::min(interval * 2, Milliseconds(2000))) {
      const std::set<Digest> doomed = claim_.survey().claimed;
      if (std::none_of(digests.begin(), digests.end(), [&](const Digest& d) { return doomed.contains(d); }))
        break;
      if (deadline.passed())
        fail(ErrorCode::kRetry, "a prune is removing what we need; push again when it has ended");
      std::this_thread::sleep_for(interval);
    }
    const std::lock_guard lock(mutex_);
    protected_.insert(digests.begin(), digests.end());
  }

  ObjectStore& store_;
  Claim claim_;
  // Guards protected_, since several threads call has_blob at once.
  std::mutex mutex_;
  std::set<Digest> protected_;  // claimed, and seen to be in no prune's claim
};

class ObjectRepository final : public SharedRepository {
 public:
  explicit ObjectRepository(std::unique_ptr<ObjectStore> store) : store_(std::move(store)) {}

  std::string manifest_named(const std::string& name) override {
    return get_manifest(name_key(name), fmt::format("name as '{}'", name));
  }

  std::string manifest_by_digest(const Digest& digest) override {
    return get_manifest(object_key(digest), "manifest");
  }

  uint64_t blob_size(const Digest& digest) override {
    if (const auto size_bytes = store_->size_of(object_key(digest))) return *size_bytes;
    fail(ErrorCode::kNotFound, "the repository has no such blob");
  }

  void read_blob(const Digest& digest, ByteRange range, const Sink& sink,
                 const TransferLimit& limit) override {
    store_->read(object_key(digest), range, sink, limit);
  }

  std::unique_ptr<Upload> start_upload() override { return std::make_unique<ObjectUpload>(*store_); }

  std::vector<std::string> list_names() override {
    require_repository(*store_);
    std::vector<std::string> names;
    for (ObjectInfo& object : store_->list("names")) {
      if (is_valid_name(object.name)) names.push_back(std::move(object.name));
    }
    return names;
  }

  void remove_name(const std::string& name) override {
    require_repository(*store_);
    if (!store_->size_of(name_key(name))) fail(ErrorCode::kNotFound, "there is no such name");
    note_change(*store_, name, std::nullopt);
    store_->remove(name_key(name), {});
  }

  std::vector<PrunedBlob> prune(const PruneOptions& options) override {
    std::map<Digest, ObjectInfo> doomed;
    for (const ObjectInfo& object : store_->list("objects")) {
      if (const auto digest = Digest::from_hex(object.name)) doomed[*digest] = object;
    }
    spare_named(doomed);

    Claim claim(*store_, Claim::Purpose::kPrune);
    std::set<Digest> digests;
    for (const auto& entry : doomed) digests.insert(entry.first);
    if (!options.dry_run) claim.add(digests);
    // Claims are read before names, because a push gives up its claim only after it has written its name.
    const Claim::Survey survey = claim.survey();
    std::erase_if(doomed, [&](const auto& entry) {
      const bool young =
          options.older_than > Milliseconds() && survey.now - entry.second.modified < options.older_than;
      return young || survey.claimed.contains(entry.first);
    });
    if (!doomed.empty()) spare_named(doomed);
    // Names are read before notes, because a note is written before its name moves.
    const std::vector<std::string> lapsed_notes = spare_recent(doomed, survey.now, options.grace);
    const std::vector<std::string> lapsed_leases = spare_leased(doomed, survey.now);

    std::vector<PrunedBlob> pruned;
    pruned.reserve(doomed.size());
    for (const auto& [digest, object] : doomed) pruned.push_back({digest, object.size_bytes});
    if (options.dry_run) return pruned;
    for_each_in_parallel(pruned.size(), kParallelRequests, [&](size_t i, const std::stop_token&) {
      store_->remove(object_key(pruned[i].digest), claim.while_unbroken());
    });
    for (const std::string& key : survey.abandoned_keys) store_->remove(key, {});
    for (const std::string& key : lapsed_leases) store_->remove(key, {});
    for_each_in_parallel(lapsed_notes.size(), kParallelRequests,
                         [&](size_t i, const std::stop_token&) { store_->remove(lapsed_notes[i], {}); });
    for (const char* folder : {"objects", "names", "claims", kNotesFolder, kLeasesFolder})
      store_->discard_unfinished(folder, survey.now - kUnfinishedLife);
    return pruned;
  }

 private:
  std::string get_manifest(const std::string& key, std::string_view what) {
    if (auto text = store_->get(key, kMaxManifestBytes)) return std::move(*text);
    require_repository(*store_);
    fail(ErrorCode::kNotFound, "there is no such {}; aenv-repo ls lists the names", what);
  }

  // A name that cannot be read stops the prune, since nobody can say what it needs.
  void spare_named(std::map<Digest, ObjectInfo>& doomed) {
    const std::vector<std::string> names = list_names();
    std::mutex mutex;  // keeps the parallel requests from erasing from `doomed` at the same time
    for_each_in_parallel(names.size(), kParallelRequests, [&](size_t i, const std::stop_token&) {
      const auto text = store_->get(name_key(names[i]), kMaxManifestBytes);
      if (!text) return;
      const std::vector<Descriptor> needed =
          with_context("name " + names[i], [&] { return objects_of(*text); });
      const std::lock_guard lock(mutex);
      for (const Descriptor& blob : needed) doomed.erase(blob.digest);
    });
  }

  // Takes the blobs that fresh notes list out of `doomed`. Returns the keys of the notes that are older than
  // `grace`.
  std::vector<std::string> spare_recent(std::map<Digest, ObjectInfo>& doomed, WallTime now,
                                        Milliseconds grace) {
    std::vector<std::string> fresh;
    std::vector<std::string> lapsed;
    for (const ObjectInfo& note : store_->list(kNotesFolder)) {
      if (note.name.size() != kNoteDigits || !is_lower_hex(note.name)) continue;
      const auto age = std::chrono::duration_cast<Milliseconds>(now - note.modified);
      (grace > Milliseconds() && age < grace ? fresh : lapsed).push_back(note_key(note.name));
    }
    std::mutex mutex;  // keeps the parallel requests from erasing from `doomed` at the same time
    for_each_in_parallel(fresh.size(), kParallelRequests, [&](size_t i, const std::stop_token&) {
      unless_damaged([&] {
        const auto needed = objects_of(store_->get(fresh[i], kMaxManifestBytes).value_or(""));
        const std::lock_guard lock(mutex);
        for (const Descriptor& blob : needed) doomed.erase(blob.digest);
      });
    });
    return lapsed;
  }

  // Takes the blobs that live leases list out of `doomed`. Returns the keys of the leases that have lapsed.
  std::vector<std::string> spare_leased(std::map<Digest, ObjectInfo>& doomed, WallTime now) {
    std::vector<std::string> lapsed;
    for (const ObjectInfo& lease : store_->list(kLeasesFolder)) {
      if (lease.name.size() != kLeaseIdDigits || !is_lower_hex(lease.name)) continue;
      if (now - lease.modified > kLeaseLife) {
        lapsed.push_back(lease_key(lease.name));
      } else {
        for (const Digest& blob : get_digests(*store_, lease_key(lease.name))) doomed.erase(blob);
      }
    }
    return lapsed;
  }

  std::unique_ptr<ObjectStore> store_;
};

}  // namespace

std::unique_ptr<SharedRepository> open_object_repository(std::unique_ptr<ObjectStore> store) {
  return std::make_unique<ObjectRepository>(std::move(store));
}

void set_lease(ObjectStore& store, const std::string& id, const std::set<Digest>& blobs) {
  require_repository(store);
  blobs.empty() ? store.remove(lease_key(id), {}) : put_digests(store, lease_key(id), blobs);
}

}  // namespace aenv::repo
