#include "storage/block/upper_folder.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "base/codec.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "storage/layer/merge.h"
#include "storage/layer/sync.h"

namespace aenv::block {
namespace {

constexpr uint64_t kFolderFormat = 1;
constexpr const char* kManifestName = "disk.json";
constexpr std::string_view kLinkPrefix = "base-";
constexpr std::string_view kData = "data";
constexpr std::string_view kIndex = "index";
constexpr std::string_view kLayer = "layer";
// A file that marks a cut in progress. It is created before the cut links the data file, and removed once the
// next generation exists. It is never synced.
constexpr const char* kCutMarker = ".cutting";

std::optional<uint64_t> generation_of(const std::string& name) {
  const auto parts = split(name, '.');
  if (parts.size() != 2 || (parts[1] != kData && parts[1] != kIndex && parts[1] != kLayer))
    return std::nullopt;
  return parse_unsigned(parts[0]);
}

// Whether the newest generation was being cut, and so may be someone's layer by now. A second hard link alone
// does not prove that, since `cp -al` gives one to every file. After a power cut, though, that link is the
// only evidence.
bool was_being_cut(const Path& data, const Path& index) {
  struct stat status {};
  if (::stat(data.c_str(), &status) != 0 || status.st_nlink == 1) return false;
  if (path_exists(data.parent_path() / kCutMarker)) return true;
  const std::optional<layer::IndexLog> log = layer::IndexLog::open(index, O_RDONLY);
  return !log || log->sealed() || !log->from_this_boot();
}

layer::Uuid top_uuid(const layer::Stack& stack) {
  return stack.layers().empty() ? layer::Uuid() : stack.layers().back().trailer().uuid;
}

}  // namespace

void check_new_size(uint64_t size_bytes, uint64_t present_bytes) {
  // Zeroing a disk of this size takes 32 MiB of index entries.
  constexpr uint64_t kMaxBytes = 16 * 1024 * kGiB;
  if (size_bytes < present_bytes) {
    fail(ErrorCode::kUsage, "a disk of {} bytes cannot shrink to {}", present_bytes, size_bytes);
  }
  if (size_bytes % layer::kSectorBytes != 0) {
    fail(ErrorCode::kUsage, "a size of {} bytes is not a multiple of {}", size_bytes, layer::kSectorBytes);
  }
  if (size_bytes > kMaxBytes) fail(ErrorCode::kUsage, "a writable disk can have at most 16 TiB");
}

UpperFolder::UpperFolder(Path path) : path_(std::move(path)) {
  make_directories(path_, 0700);
  lock_ = FileLock::try_acquire_existing(path_, LockMode::kExclusive);
  if (!lock_) fail(ErrorCode::kFailed, "{} is in use by another export", path_.native());
}

// Unlock explicitly: a child that another thread is starting shares the lock until it runs its program.
UpperFolder::~UpperFolder() { ::flock(lock_->fd(), LOCK_UN); }

void serialize(Codec& codec, DiskManifest& manifest) {
  uint64_t format = kFolderFormat;
  codec.required("format", format);
  if (format != kFolderFormat) fail(ErrorCode::kFailed, "was written by a newer version; upgrade aenv");
  codec.required("size_bytes", manifest.size_bytes);
  codec.required("layers", manifest.layers);
  codec.required("first_generation", manifest.first_generation);
}

std::optional<DiskManifest> UpperFolder::read_manifest(const Path& path) {
  const Path file = path / kManifestName;
  const std::string text = read_file_if_exists(file).value_or("");
  if (all_zero(as_bytes(text))) return std::nullopt;
  auto manifest = from_json_text<DiskManifest>(text, file.native());
  for (const std::string& name : manifest.layers) {
    if (name.find('/') != std::string::npos)
      fail(ErrorCode::kDamaged, "{}: names a layer outside its folder", file.native());
  }
  return manifest;
}

void UpperFolder::write_manifest(const DiskManifest& manifest, Durability durability) {
  write_file_atomically(path_ / kManifestName, to_json_text(manifest) + "\n", durability);
  manifest_ = manifest;
  size_bytes_ = manifest.size_bytes;
}

std::optional<std::vector<Path>> UpperFolder::base_layers(const Path& path) {
  const std::optional<DiskManifest> manifest = read_manifest(path);
  if (!manifest) return std::nullopt;
  std::vector<Path> paths;
  for (const std::string& name : manifest->layers) paths.push_back(path / name);
  return paths;
}

Path UpperFolder::file_of(uint64_t generation, std::string_view kind) const {
  return path_ / fmt::format("{}.{}", generation, kind);
}

std::shared_ptr<layer::Upper> UpperFolder::create_upper(uint64_t generation, layer::Uuid parent) const {
  return layer::Upper::create(
      file_of(generation, kData), file_of(generation, kIndex),
      {.virtual_size_bytes = size_bytes_, .uuid = layer::Uuid::random(), .parent_uuid = parent});
}

std::vector<std::string> UpperFolder::link_layers(const std::vector<Path>& layers) {
  const std::string batch = random_hex(8);
  std::vector<std::string> names;
  for (const Path& layer : layers) {
    names.push_back(fmt::format("{}{}-{}", kLinkPrefix, batch, names.size()));
    link_layer(layer, path_ / names.back());
  }
  return names;
}

UpperFolder::Contents UpperFolder::open(const std::vector<Path>& layers, uint64_t size_bytes,
                                        StackCache& stacks) {
  if (std::optional<DiskManifest> manifest = read_manifest(path_)) {
    manifest_ = std::move(*manifest);
    size_bytes_ = manifest_.size_bytes;
    return recover(stacks);
  }
  std::shared_ptr<const layer::Stack> sealed = stacks.open(layers);
  const uint64_t min_bytes = layer::Sector::ceil(sealed->size_bytes()).bytes();
  size_bytes = std::max(size_bytes, min_bytes);
  check_new_size(size_bytes, min_bytes);
  if (size_bytes == 0) {
    fail(ErrorCode::kNotFound, "{} holds no disk, and no layer gives a new one a size", path_.native());
  }
  create(layers, size_bytes);
  return {sealed, create_upper(0, top_uuid(*sealed))};
}

void UpperFolder::create(const std::vector<Path>& layers, uint64_t size_bytes) {
  clear_unfinished();
  write_manifest({size_bytes, link_layers(layers), 0}, Durability::kCrash);
}

// Removes what an interrupted `create` left. The manifest is synced before any flush returns, so files
// without a manifest hold no data that was ever acknowledged as durable.
void UpperFolder::clear_unfinished() {
  std::vector<std::string> names = list_directory(path_);
  std::erase(names, "lost+found");
  for (const std::string& name : names) {
    if (name == kManifestName || name.starts_with(kLinkPrefix)) continue;
    if (!generation_of(name)) {
      fail(ErrorCode::kUsage, "{} holds other files, such as {}; an upper needs a folder of its own",
           path_.native(), name);
    }
    const auto log = name.ends_with(kIndex) ? layer::IndexLog::open(path_ / name, O_RDONLY) : std::nullopt;
    if (name.ends_with(kLayer) || (log && log->synced_count() > 0)) {
      fail(ErrorCode::kDamaged, "{} holds data, but its {} is missing", path_.native(), kManifestName);
    }
  }
  for (const std::string& name : names) ::unlink((path_ / name).c_str());
}

UpperFolder::Contents UpperFolder::recover(StackCache& stacks) {
  uint64_t generation = manifest_.first_generation;
  uint64_t last = generation;
  for (const std::string& name : list_directory(path_))
    last = std::max(last, generation_of(name).value_or(0));

  std::shared_ptr<const layer::Stack> sealed = stacks.open(*base_layers(path_));
  for (; generation < last || path_exists(file_of(generation, kLayer)) ||
         was_being_cut(file_of(generation, kData), file_of(generation, kIndex));
       ++generation) {
    sealed = std::make_shared<const layer::Stack>(sealed->with(recover_cut(generation)));
  }
  first_unsynced_ = manifest_.first_generation;
  first_unsealed_ = newest_ = generation;
  ::unlink((path_ / kCutMarker).c_str());
  remove_strays();

  std::optional<layer::IndexLog> log = layer::IndexLog::open(file_of(generation, kIndex), O_RDWR);
  if (log && (log->from_this_boot() || log->synced_count() > 0)) {
    std::shared_ptr<layer::Upper> upper = layer::Upper::recover(file_of(generation, kData), std::move(*log));
    upper->resize(size_bytes_);
    return {sealed, upper};
  }
  if (!log && path_exists(file_of(generation, kData)) && !path_exists(file_of(generation, kIndex)) &&
      size_of(file_of(generation, kData)) > layer::kHeaderBytes) {
    fail(ErrorCode::kDamaged, "{} is missing", file_of(generation, kIndex).native());
  }
  ::unlink(file_of(generation, kIndex).c_str());
  ::unlink(file_of(generation, kData).c_str());
  return {sealed, create_upper(generation, top_uuid(*sealed))};
}

layer::Layer UpperFolder::recover_cut(uint64_t generation) {
  const Path data = file_of(generation, kData);
  const Path index = file_of(generation, kIndex);
  const Path finished = file_of(generation, kLayer);
  if (!path_exists(finished)) {
    std::optional<layer::IndexLog> log = layer::IndexLog::open(index, O_RDWR);
    if (!log && !path_exists(data)) fail(ErrorCode::kDamaged, "{} is missing", finished.native());
    if (log && log->from_this_boot()) {
      return log->sealed() ? layer::Layer::open(data) : layer::Upper::recover(data, std::move(*log))->seal();
    }
    // After a power cut only the flushed part can be trusted, so that part is copied. The data file itself
    // must not be touched: whoever has its other name may have synced and published it.
    std::vector<layer::Layer> flushed;
    if (log && log->synced_count() > 0) {
      const auto source = std::make_shared<layer::FileSource>(data);
      const layer::ExtentMap extents = log->replay(layer::Sector::floor(source->size_bytes()));
      flushed.push_back(layer::Layer::from_parts(source, log->header(), extents.to_vector()));
    }
    AtomicFile copy(finished);
    layer::merge(layer::Stack(std::move(flushed)), copy.fd(), finished);
    copy.commit();
  }
  if (std::error_code ignored; std::filesystem::equivalent(path_ / kPendingCut, data, ignored)) {
    const Path draft = path_ / ("." + random_hex(8));
    link_or_copy(finished, draft);
    rename_path(draft, path_ / kPendingCut);
  }
  ::unlink(index.c_str());
  ::unlink(data.c_str());
  return layer::Layer::open(finished);
}

// Removes the files that a rebase has replaced, or had prepared when it was interrupted.
void UpperFolder::remove_strays() {
  for (const std::string& name : list_directory(path_)) {
    const bool unlisted = name.starts_with(kLinkPrefix) &&
                          std::count(manifest_.layers.begin(), manifest_.layers.end(), name) == 0;
    if (unlisted || generation_of(name).value_or(UINT64_MAX) < manifest_.first_generation) {
      ::unlink((path_ / name).c_str());
    }
  }
}

std::vector<Path> UpperFolder::layer_paths() const {
  const std::scoped_lock lock(sync_mutex_);
  std::vector<Path> paths;
  for (const std::string& name : manifest_.layers) paths.push_back(path_ / name);
  for (uint64_t generation = manifest_.first_generation; generation < first_unsealed_; ++generation) {
    paths.push_back(file_of(generation, path_exists(file_of(generation, kLayer)) ? kLayer : kData));
  }
  return paths;
}

bool UpperFolder::is_last_cut(const Path& path) const {
  std::error_code ignored;
  // `sync` may be renaming N.data to N.layer just now. Checking N.data first means that one of the two checks
  // finds the file.
  return newest_ > 0 && (std::filesystem::equivalent(path, file_of(newest_ - 1, kData), ignored) ||
                         std::filesystem::equivalent(path, file_of(newest_ - 1, kLayer), ignored));
}

std::shared_ptr<layer::Upper> UpperFolder::cut(const layer::Upper& upper, const Path& destination) {
  const Path marker = path_ / kCutMarker;
  open_file(marker, O_WRONLY | O_CREAT);
  const ScopeExit unmark([&] { ::unlink(marker.c_str()); });
  if (::link(file_of(newest_, kData).c_str(), destination.c_str()) != 0) {
    if (errno == EXDEV) {
      fail(ErrorCode::kUsage, "{} is not on the filesystem of {}", destination.native(), path_.native());
    }
    fail_errno("creating {}", destination.native());
  }
  ScopeExit undo([&] { ::unlink(destination.c_str()); });
  std::shared_ptr<layer::Upper> next = create_upper(newest_ + 1, upper.uuid());
  undo.dismiss();
  ++newest_;
  return next;
}

void UpperFolder::note_sealed() { first_unsealed_ = newest_.load(); }

void UpperFolder::rebase(const std::vector<Path>& layers) {
  for (const Path& layer : layers) layer::sync_sealed(layer);
  const std::scoped_lock lock(sync_mutex_);
  const std::vector<std::string> names = link_layers(layers);
  sync_path(path_);
  write_manifest({size_bytes_, names, newest_}, Durability::kPowerCut);
  first_unsynced_ = newest_;
  remove_strays();
}

void UpperFolder::resize(uint64_t size_bytes) {
  const std::scoped_lock lock(sync_mutex_);
  sync_locked();
  write_manifest({size_bytes, manifest_.layers, manifest_.first_generation}, Durability::kPowerCut);
}

void UpperFolder::sync() {
  const std::scoped_lock lock(sync_mutex_);
  sync_locked();
}

void UpperFolder::sync_locked() try {
  if (sync_failed_) throw system_error(EIO, fmt::format("{}: an earlier sync failed", path_.native()));
  if (!base_synced_) {
    for (const std::string& name : manifest_.layers) layer::sync_sealed(path_ / name);
    sync_path(path_ / kManifestName);
    sync_path(path_.parent_path());
    base_synced_ = true;
  }
  const uint64_t first_unsealed = first_unsealed_;
  const uint64_t newest = newest_;
  if (first_unsynced_ == first_unsealed && first_unlisted_ > newest) return;

  for (uint64_t generation = first_unsynced_; generation < first_unsealed; ++generation) {
    const Path data = file_of(generation, kData);
    if (!path_exists(data)) continue;
    layer::sync_sealed(data);
    rename_path(data, file_of(generation, kLayer));
  }
  sync_path(path_);
  first_unlisted_ = newest + 1;
  for (; first_unsynced_ < first_unsealed; ++first_unsynced_)
    ::unlink(file_of(first_unsynced_, kIndex).c_str());
} catch (const Error& error) {
  if (error.code() == ErrorCode::kDamaged) sync_failed_ = true;
  throw;
}

}  // namespace aenv::block
