#include "guest/archive/listing.h"

#include <dirent.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <set>

#include "base/text.h"
#include "guest/archive/extractor.h"

namespace aenv::guest {
namespace {

constexpr int64_t kNanosecondsPerSecond = 1'000'000'000;
constexpr size_t kMaxListedEntries = 10'000'000;
// Short names in deep folders take far more memory as paths than they do in the packed form.
constexpr uint64_t kMaxListedPathBytes = 2 * kGiB;
constexpr uint8_t kHasHoles = 1;
constexpr uint8_t kHasOtherNames = 2;
constexpr size_t kListingChunkBytes = 32 * kKiB;

// Each packed entry is its depth, its name, its status and, for a link, its target. A folder's entries follow
// it directly.
class Lister {
 public:
  Lister(const Path& top, const ListOptions& options, const ByteSink& sink)
      : top_(top), options_(options), sink_(sink) {}

  void run() {
    struct stat status {};
    bool found = ::stat(top_.c_str(), &status) == 0;
    if (!is_source() && !(found && S_ISDIR(status.st_mode))) found = ::lstat(top_.c_str(), &status) == 0;
    if (!found && !is_source() && errno == ENOENT) return;
    if (!found) fail_here();
    add(AT_FDCWD, top_.c_str(), status, 0);
    sink_(as_bytes(bytes_));
  }

 private:
  [[nodiscard]] bool is_source() const { return options_.side != ListingOf::kDestination; }

  [[noreturn]] void fail_here() const {
    const int error = errno;
    throw system_error(error, shown_path(top_, path_));
  }

  // Handles the failure of a call on an entry that its folder has listed.
  void allow_only_removal() const {
    if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != EINVAL) fail_here();
    if (options_.side == ListingOf::kSteadySource) fail_changed(top_, path_);
  }

  void check_copyable(mode_t mode, size_t depth) const {
    const bool too_deep = depth > Extractor::kMaxDepth || path_.size() >= PATH_MAX;
    const bool special = is_source() && (S_ISSOCK(mode) || S_ISBLK(mode) || S_ISCHR(mode));
    if (!too_deep && !special) return;
    fail(ErrorCode::kFailed, "{} is {}, and cannot be copied{}", shown_path(top_, path_),
         too_deep         ? "nested too deeply"
         : S_ISSOCK(mode) ? "a socket"
                          : "a device",
         depth > 0 ? "; leave it out with --exclude" : "");
  }

  void add(int parent, const char* name, const struct stat& status, size_t depth) {
    check_copyable(status.st_mode, depth);
    std::array<char, PATH_MAX> target;
    const ssize_t length =
        S_ISLNK(status.st_mode) ? ::readlinkat(parent, name, target.data(), target.size()) : 0;
    if (length < 0) return allow_only_removal();
    FileStatus listed = FileStatus::of(status);
    // Nobody reads a destination's files, and zeros take the least room.
    if (!is_source()) listed.change_time_ns = 0;
    if (!is_source() && !listed.has_other_names) listed.device = listed.inode = 0;
    if (bytes_.size() >= kListingChunkBytes) {
      sink_(as_bytes(bytes_));
      bytes_.clear();
    }
    pack_number(bytes_, depth);
    pack_text(bytes_, depth == 0 ? "" : name);
    pack_status(bytes_, listed);
    if (S_ISLNK(status.st_mode)) pack_text(bytes_, {target.data(), static_cast<size_t>(length)});
    if (S_ISDIR(status.st_mode) && (!options_.folders || options_.folders->contains(path_)))
      add_entries(parent, name, status, depth);
  }

  void add_entries(int parent, const char* name, const struct stat& before, size_t depth) {
    const UniqueFd folder(
        ::openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (depth > 0 ? O_NOFOLLOW : 0)));
    if (!folder) return allow_only_removal();
    const std::string names = read_names(folder.get());
    const size_t path_size = path_.size();
    for (const char* child = names.c_str(); *child != '\0'; child += std::strlen(child) + 1) {
      if (depth > 0) path_ += '/';
      path_ += child;
      // The name is tried first, so that a file which is left out may come and go.
      if (struct stat status{}; !options_.exclusions.matches(path_, false)) {
        if (::fstatat(folder.get(), child, &status, AT_SYMLINK_NOFOLLOW) != 0) {
          allow_only_removal();
        } else if (!S_ISDIR(status.st_mode) || !options_.exclusions.matches(path_, true)) {
          add(folder.get(), child, status, depth + 1);
        }
      }
      path_.resize(path_size);
    }
    if (options_.side != ListingOf::kSteadySource) return;
    struct stat after {};
    if (::fstat(folder.get(), &after) != 0) fail_here();
    if (FileStatus::of(after).has_size_and_time_of(FileStatus::of(before))) return;
    // A file that is left out changes its folder's time too.
    if (::lseek(folder.get(), 0, SEEK_SET) != 0) fail_here();
    if (copied_names(read_names(folder.get())) != copied_names(names)) fail_changed(top_, path_);
  }

  [[nodiscard]] std::set<std::string> copied_names(std::string_view names) const {
    std::set<std::string> paths;
    for (const std::string_view name : split(names, '\0')) {
      std::string path = (path_.empty() ? "" : path_ + "/") + std::string(name);
      if (!options_.exclusions.matches(path, true)) paths.insert(std::move(path));
    }
    return paths;
  }

  // Each name is followed by a NUL. readdir(3) would cost each folder an allocation and two more calls.
  std::string read_names(int folder) {
    std::string names;
    while (const ssize_t size = ::getdents64(folder, records_.data(), records_.size())) {
      if (size < 0) {
        allow_only_removal();
        break;
      }
      for (size_t at = 0; at < static_cast<size_t>(size);) {
        const auto* record = reinterpret_cast<const dirent64*>(&records_[at]);
        const std::string_view name = record->d_name;
        if (name != "." && name != "..") names.append(name.data(), name.size() + 1);
        at += record->d_reclen;
      }
    }
    return names;
  }

  const Path& top_;
  const ListOptions& options_;
  const ByteSink& sink_;
  std::string path_;   // of the current entry
  std::string bytes_;  // not yet given to the sink
  alignas(dirent64) std::array<char, 32 * kKiB> records_;
};

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." &&
         name.find('/') == std::string_view::npos && name.find('\0') == std::string_view::npos;
}

[[noreturn]] void fail_listing(std::string_view name) {
  fail(ErrorCode::kDamaged, "the list of files has the impossible entry '{}'",
       printable(name.substr(0, NAME_MAX)));
}

void sort_and_find_hard_links(Listing& listing) {
  std::ranges::sort(listing, {}, &ListedEntry::path);
  const auto twice = std::ranges::adjacent_find(listing, {}, &ListedEntry::path);
  if (twice != listing.end()) fail_listing(twice->path);
  std::map<std::pair<uint64_t, uint64_t>, const ListedEntry*> firsts;
  for (ListedEntry& entry : listing) {
    if (!entry.status.has_other_names) continue;
    const auto [first, is_new] = firsts.try_emplace({entry.status.device, entry.status.inode}, &entry);
    if (!is_new) entry.first_name = first->second->path;
  }
}

}  // namespace

FileStatus FileStatus::of(const struct stat& status) {
  FileStatus result{status.st_mode, status.st_uid, status.st_gid, status.st_mtim.tv_sec,
                    static_cast<uint32_t>(status.st_mtim.tv_nsec)};
  if (!S_ISREG(status.st_mode)) return result;
  result.size_bytes = static_cast<uint64_t>(status.st_size);
  result.has_holes = status.st_blocks < status.st_size / S_BLKSIZE;
  result.has_other_names = status.st_nlink > 1;
  result.device = status.st_dev;
  result.inode = status.st_ino;
  result.change_time_ns =
      std::clamp<int64_t>(status.st_ctim.tv_sec, 0, INT64_MAX / kNanosecondsPerSecond - 1) *
          kNanosecondsPerSecond +
      status.st_ctim.tv_nsec;
  return result;
}

bool FileStatus::has_size_and_time_of(const FileStatus& other) const {
  return size_bytes == other.size_bytes && modified_seconds == other.modified_seconds &&
         modified_nanoseconds == other.modified_nanoseconds;
}

bool FileStatus::is_unchanged_since(const FileStatus& earlier) const {
  return has_size_and_time_of(earlier) && inode == earlier.inode && change_time_ns == earlier.change_time_ns;
}

void pack_status(std::string& bytes, const FileStatus& status) {
  pack_numbers(bytes, status.mode, status.uid, status.gid, status.modified_seconds,
               status.modified_nanoseconds);
  if (!S_ISREG(status.mode)) return;
  const int flags = (status.has_holes ? kHasHoles : 0) | (status.has_other_names ? kHasOtherNames : 0);
  pack_numbers(bytes, status.size_bytes, flags, status.device, status.inode, status.change_time_ns);
}

FileStatus unpack_status(Unpacker& bytes) {
  FileStatus status;
  status.mode = static_cast<mode_t>(bytes.number() & (S_IFMT | ALLPERMS));
  status.uid = static_cast<uid_t>(bytes.number());
  status.gid = static_cast<gid_t>(bytes.number());
  status.modified_seconds = static_cast<int64_t>(bytes.number());
  status.modified_nanoseconds = static_cast<uint32_t>(bytes.number() % kNanosecondsPerSecond);
  if (!S_ISREG(status.mode)) return status;
  status.size_bytes = bytes.number();
  const uint64_t flags = bytes.number();
  status.has_holes = (flags & kHasHoles) != 0;
  status.has_other_names = (flags & kHasOtherNames) != 0;
  status.device = bytes.number();
  status.inode = bytes.number();
  status.change_time_ns = static_cast<int64_t>(bytes.number() & INT64_MAX);
  return status;
}

void list_tree(const Path& top, const ListOptions& options, const ByteSink& sink) {
  Lister(top, options, sink).run();
}

std::string list_tree(const Path& top, const ListOptions& options) {
  std::string packed;
  list_tree(top, options, [&](ByteView bytes) { packed += as_text(bytes); });
  return packed;
}

Listing unpack_listing(std::string_view bytes, const Exclusions& exclusions) {
  struct OpenFolder {
    std::string prefix;
    bool is_excluded = false;
  };
  Listing listing;
  std::vector<OpenFolder> open;
  uint64_t path_bytes = 0;
  for (Unpacker packed(bytes); !packed.at_end();) {
    const uint64_t depth = packed.number();
    const std::string_view name = packed.text();
    ListedEntry entry{.status = unpack_status(packed)};
    if (S_ISLNK(entry.status.mode)) entry.link_target = packed.text();
    if (listing.empty() ? depth != 0 || !name.empty()
                        : depth == 0 || depth > open.size() || !is_plain_name(name))
      fail_listing(name);
    open.resize(depth);
    if (depth > 0) entry.path.append(open.back().prefix).append(name);
    if (entry.path.size() >= PATH_MAX) fail_listing(entry.path);
    path_bytes += entry.path.size();
    if (listing.size() == kMaxListedEntries || path_bytes > kMaxListedPathBytes)
      fail(ErrorCode::kDamaged, "the tree has too many files; copy it in parts");
    const bool is_excluded =
        depth > 0 && (open.back().is_excluded || exclusions.matches(entry.path, entry.is_folder()));
    if (entry.is_folder()) open.push_back({depth == 0 ? "" : entry.path + "/", is_excluded});
    if (!is_excluded) listing.push_back(std::move(entry));
  }
  sort_and_find_hard_links(listing);
  return listing;
}

const ListedEntry* find_entry(const Listing& listing, std::string_view path) {
  const auto found =
      std::lower_bound(listing.begin(), listing.end(), path,
                       [](const ListedEntry& entry, std::string_view key) { return entry.path < key; });
  return found != listing.end() && found->path == path ? &*found : nullptr;
}

std::string shown_path(const Path& top, const std::string& path) {
  return printable(path.empty() ? top.native() : top == "." ? path : (top / path).native());
}

void fail_changed(const Path& top, const std::string& path) {
  fail(ErrorCode::kRetry, "{} changed while it was being copied; try again when nothing writes to it{}",
       shown_path(top, path), path.empty() ? "" : ", or leave it out with --exclude");
}

}  // namespace aenv::guest
