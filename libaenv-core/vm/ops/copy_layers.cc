#include "vm/ops/copy_layers.h"

#include <future>

#include "base/file_identity.h"
#include "base/process.h"
#include "base/random.h"
#include "base/sha256.h"
#include "guest/init/account.h"
#include "image/ext4/folder_layer.h"
#include "image/inspect/subject.h"
#include "image/inspect/tree.h"
#include "storage/layer/crc32c.h"
#include "storage/layer/merge.h"
#include "storage/store/copy_cache.h"
#include "vm/ops/layer_space.h"

namespace aenv::vm {
namespace {

constexpr size_t kMaxCopyLayers = 4;
// A host whose jobs each have a new folder must not fill up between two runs of gc.
constexpr size_t kMaxCachedCopies = 16;
constexpr uint64_t kWritebackStepBytes = 8 * kMiB;
constexpr uint64_t kMaxAccountFileBytes = 16 * kMiB;
constexpr const char* kCopyLayerName = "the layer of --copy";

// What the file "listing" of a cache entry says. It is packed as in guest/archive/packed.h, after a checksum.
struct CopyManifest {
  struct Layer {
    std::string file;
    std::string stamp;
    uint64_t size_bytes = 0;
  };

  uint64_t disk_bytes = 0;
  std::vector<Layer> layers;
  std::string packed_listing;
};

// Starts to write a layer to the disk while it grows, so that a guest's first flush finds little left to do.
// Starting it takes time too, and so is left to another thread.
class BackgroundWriteback {
 public:
  explicit BackgroundWriteback(int fd) : fd_(fd) {}

  void note(size_t size_bytes) {
    unsent_bytes_ += size_bytes;
    if (unsent_bytes_ < kWritebackStepBytes) return;
    if (sending_.valid() && sending_.wait_for(Milliseconds(0)) != std::future_status::ready) return;
    // The last bytes are not in the file yet, and its last page will be written again.
    const uint64_t length = unsent_bytes_ - kWritebackStepBytes / 2;
    sending_ =
        std::async(std::launch::async, ::sync_file_range, fd_, sent_bytes_, length, SYNC_FILE_RANGE_WRITE);
    sent_bytes_ += length;
    unsent_bytes_ -= length;
  }

 private:
  const int fd_;
  uint64_t sent_bytes_ = 0;
  uint64_t unsent_bytes_ = 0;
  std::future<int> sending_;
};

uint64_t content_bytes_of(const guest::Listing& entries) {
  uint64_t total = 0;
  for (const guest::ListedEntry& entry : entries)
    total += entry.has_content() ? round_up(entry.status.size_bytes, layer::kPageBytes) : 0;
  return total;
}

// One entry of the cache, which is locked for as long as this object exists.
class CopyCacheEntry {
 public:
  CopyCacheEntry(const store::Store& store, const FolderToCopy& source, guest::Owner owner)
      : store_(store),
        source_(source),
        owner_(owner),
        key_(key_of(source, owner)),
        lock_(store::lock_cached_copy(store, key_)),
        folder_(store::cached_copy_folder(store, key_)),
        manifest_(load()) {}

  void bring_up_to_date() {
    if (manifest_.packed_listing == source_.packed_listing) return;
    const ScopeExit tidy([&] { remove_unlisted_files(); });
    const guest::Listing listing = guest::unpack_listing(source_.packed_listing);
    guest::SyncPlan plan = plan_from(listing, guest::unpack_listing(manifest_.packed_listing));
    const uint64_t disk_bytes = image::folder_disk_bytes(listing);
    CopyManifest next{disk_bytes, manifest_.layers, source_.packed_listing};
    if (!next.layers.empty() && (disk_bytes != manifest_.disk_bytes || is_mostly_stale(listing, plan))) {
      next.layers.clear();
      plan = plan_from(listing, {});
    }
    if (next.layers.empty()) remove_oldest_entries();
    if (!plan.empty()) add_changes(next, plan);
    if (next.layers.size() > kMaxCopyLayers) merge_changes(next);
    save(next);
    manifest_ = std::move(next);
  }

  [[nodiscard]] CopyDiskReply link_into(const LayerPlace& place) const {
    CopyDiskReply reply{manifest_.disk_bytes};
    for (const CopyManifest::Layer& cached : manifest_.layers) {
      const SealedLayer layer = place.new_layer({});
      link_or_copy(folder_ / cached.file, place.path_of(layer));
      reply.layers.emplace_back(layer.file, cached.size_bytes);
    }
    return reply;
  }

 private:
  using OnBytes = std::function<void(ByteView)>;

  static Digest key_of(const FolderToCopy& source, guest::Owner owner) {
    std::string text = fmt::format("copy 1 {}:{} ", owner.uid, owner.gid);
    guest::pack_text(text, std::filesystem::weakly_canonical(source.top).native());
    for (const std::string& pattern : source.exclusions) guest::pack_text(text, pattern);
    return sha256(text);
  }

  static guest::SyncPlan plan_from(const guest::Listing& listing, const guest::Listing& earlier) {
    return guest::plan_sync(listing, earlier, {guest::PlanOptions::Destination::kEarlierCopy, true});
  }

  // Whether the stack would hold about as much that is out of date as it shows.
  [[nodiscard]] bool is_mostly_stale(const guest::Listing& listing, const guest::SyncPlan& plan) const {
    constexpr uint64_t kAllowanceBytes = 4 * kMiB;
    uint64_t stack_bytes = content_bytes_of(plan.entries);
    for (const CopyManifest::Layer& layer : manifest_.layers) stack_bytes += layer.size_bytes;
    const uint64_t needed_bytes = content_bytes_of(listing) + listing.size() * kKiB;
    return stack_bytes > needed_bytes + needed_bytes / 2 + kAllowanceBytes;
  }

  [[nodiscard]] layer::Stack stack_of(std::span<const CopyManifest::Layer> layers) const {
    std::vector<Path> paths;
    for (const CopyManifest::Layer& layer : layers) paths.push_back(folder_ / layer.file);
    return paths.empty() ? layer::Stack() : layer::Stack::open(paths);
  }

  CopyManifest::Layer write_layer(const std::function<void(int, const OnBytes&)>& write) const {
    const std::string name = random_hex(16);
    const UniqueFd file = open_file(folder_ / name, O_RDWR | O_CREAT | O_EXCL);
    const guest::SpaceCheck check_space = guest::keep_reserve(disk_reserve_of(store_));
    BackgroundWriteback writeback(file.get());
    write(file.get(), [&](ByteView bytes) {
      check_space(file.get(), bytes.size());
      writeback.note(bytes.size());
    });
    const FileIdentity identity = FileIdentity::of(folder_ / name).value();
    return {name, identity.content_stamp(), identity.size_bytes};
  }

  void add_changes(CopyManifest& manifest, const guest::SyncPlan& plan) const {
    manifest.layers.push_back(write_layer([&](int fd, const OnBytes& on_bytes) {
      layer::LayerWriter writer(fd, kCopyLayerName,
                                {.virtual_size_bytes = manifest.disk_bytes, .on_bytes = on_bytes});
      image::write_folder_layer(source_.top, plan, owner_, stack_of(manifest.layers), manifest.disk_bytes,
                                writer, folder_);
      writer.seal();
    }));
  }

  void merge_changes(CopyManifest& manifest) const {
    const layer::Stack changes = stack_of(std::span(manifest.layers).subspan(1));
    manifest.layers.resize(1);
    manifest.layers.push_back(write_layer([&](int fd, const OnBytes& on_bytes) {
      layer::merge(changes, fd, kCopyLayerName, no_progress(), on_bytes);
    }));
  }

  // Returns an empty manifest if the entry cannot be trusted.
  [[nodiscard]] CopyManifest load() const try {
    const std::string bytes =
        read_file_if_exists(folder_ / "listing", 2 * guest::kMaxListingBytes).value_or("");
    guest::Unpacker packed(bytes);
    const uint64_t checksum = packed.number();
    if (checksum != layer::raw_crc32c(~0U, as_bytes(packed.rest())) ||
        packed.text() != ProcessId::self().boot_id)
      return {};
    CopyManifest manifest{.disk_bytes = packed.number()};
    for (uint64_t count = packed.number(); count > 0; --count) {
      const std::string file(packed.text());
      const auto identity = FileIdentity::of(folder_ / file);
      if (!identity || identity->content_stamp() != packed.text()) return {};
      manifest.layers.push_back({file, identity->content_stamp(), identity->size_bytes});
    }
    manifest.packed_listing = packed.rest();
    return manifest;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDamaged) throw;
    return {};
  }

  // The old file is removed first, because ext4 writes a file out before it lets it replace another.
  void save(const CopyManifest& manifest) const {
    std::string body;
    guest::pack_text(body, ProcessId::self().boot_id);
    guest::pack_number(body, manifest.disk_bytes);
    guest::pack_number(body, manifest.layers.size());
    for (const CopyManifest::Layer& layer : manifest.layers) {
      guest::pack_text(body, layer.file);
      guest::pack_text(body, layer.stamp);
    }
    body += manifest.packed_listing;
    std::string checksum;
    guest::pack_number(checksum, layer::raw_crc32c(~0U, as_bytes(body)));
    remove_tree(folder_ / "listing");
    write_all(open_file(folder_ / "listing", O_WRONLY | O_CREAT | O_EXCL).get(), as_bytes(checksum + body),
              "the cache of --copy");
  }

  void remove_unlisted_files() const {
    for (const std::string& name : list_directory(folder_)) {
      if (name != "listing" && std::ranges::count(manifest_.layers, name, &CopyManifest::Layer::file) == 0)
        remove_tree(folder_ / name);
    }
  }

  void remove_oldest_entries() const {
    const std::vector<store::CachedCopy> entries = store::list_cached_copies(store_);
    for (size_t i = 0; i + kMaxCachedCopies < entries.size(); ++i)
      store::remove_cached_copy(store_, entries[i].key);
  }

  const store::Store& store_;
  const FolderToCopy& source_;
  const guest::Owner owner_;
  const Digest key_;
  const FileLock lock_;
  const Path folder_;
  CopyManifest manifest_;
};

std::string account_file_on(inspect::FileSystem& disk, std::string_view path) {
  const auto file = inspect::try_find(disk, path, inspect::Follow::kAllLinks);
  if (!file || file->inode.type != inspect::FileType::kFile || file->inode.size_bytes > kMaxAccountFileBytes)
    return {};
  std::string text(file->inode.size_bytes, '\0');
  disk.read(disk.placement(file->inode), 0, as_mutable_bytes(text));
  return text;
}

bool is_vacant_on(inspect::FileSystem& disk, const Path& guest_path) {
  std::optional<inspect::File> file;
  Path path;
  for (const Path& name : guest_path) {
    file = inspect::try_find(disk, (path /= name).native(), inspect::Follow::kNoLinks);
    if (!file) return true;
    if (!file->is_directory()) return false;
  }
  return file && disk.entries(file->inode).empty();
}

}  // namespace

CopyDiskReply make_copy_layers(const FolderToCopy& folder, guest::Owner owner, const LayerPlace& place) {
  CopyCacheEntry entry(place.store(), folder, owner);
  entry.bring_up_to_date();
  return entry.link_into(place);
}

std::optional<guest::Owner> owner_if_vacant(const std::vector<Path>& root_layers, const Path& guest_path,
                                            const std::string& user) {
  inspect::FileSystem disk(inspect::open_stack(inspect::subject_of_files(root_layers)));
  if (!is_vacant_on(disk, guest_path)) return std::nullopt;
  const guest::Account account =
      guest::find_account(user, account_file_on(disk, "/etc/passwd"), account_file_on(disk, "/etc/group"));
  return guest::Owner{account.uid, account.gid};
}

}  // namespace aenv::vm
