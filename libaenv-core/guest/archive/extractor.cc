#include "guest/archive/extractor.h"

#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/arch.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "guest/archive/planted_links.h"

namespace aenv::guest {
namespace {

using arch::kPageBytes;
constexpr size_t kBlockBytes = 64 * kKiB;
constexpr uint64_t kMaxUnfinishedBytes = 256 * kMiB;
constexpr uint64_t kSpaceCheckBytes = 4 * kMiB;
constexpr size_t kMapNodeBytes = 128;
constexpr size_t kMaxShownBytes = 200;
// The root's path is the empty string, which sorts before every other path.
const std::string kRoot;

const char* name_of_type(mode_t mode) {
  if (S_ISLNK(mode)) return "a symbolic link";
  if (S_ISFIFO(mode)) return "a pipe";
  return S_ISSOCK(mode) ? "a socket" : "a device";
}

bool is_device(mode_t mode) { return S_ISBLK(mode) || S_ISCHR(mode); }

std::array<timespec, 2> times_of(timespec modified) { return {timespec{0, UTIME_OMIT}, modified}; }

std::string parent_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? kRoot : path.substr(0, slash);
}

std::string last_name_of(const std::string& path) {
  return path == kRoot ? "." : path.substr(path.rfind('/') + 1);
}

UniqueFd open_folder(const UniqueFd& root, const std::string& path, int flags, Links links) {
  return open_folder_beneath(root.get(), path == kRoot ? "." : path, flags, links);
}

// Writes a piece of a file, and leaves a hole for each page of zeros.
void write_sparsely(int file, EntryStream::Piece piece, const std::function<void(uint64_t)>& before_writing,
                    std::string_view name) {
  const size_t size = piece.bytes.size();
  for (size_t start = 0, end = 0; start < size; start = end) {
    const auto page_at = [&](size_t at) {
      return piece.bytes.subspan(at,
                                 std::min(size - at, kPageBytes - (piece.offset_bytes + at) % kPageBytes));
    };
    const bool hole = all_zero(page_at(start));
    while (end < size && all_zero(page_at(end)) == hole) end += page_at(end).size();
    if (hole) continue;
    before_writing(round_up(end - start, kPageBytes));
    pwrite_all(file, piece.bytes.subspan(start, end - start), piece.offset_bytes + start, name);
  }
}

}  // namespace

SpaceCheck keep_reserve(const DiskReserve& reserve) {
  return [reserve, unchecked_bytes = uint64_t{0}](int fd, uint64_t size_bytes) mutable {
    unchecked_bytes += size_bytes;
    if (unchecked_bytes >= kSpaceCheckBytes)
      reserve.check(DiskSpace::of(fd), std::exchange(unchecked_bytes, 0));
  };
}

Extractor::Extractor(int input, ExtractOptions options)
    : options_(std::move(options)),
      stream_(std::make_unique<TarStream>(input, options_.compression, options_.what)) {}

Extractor::Extractor(std::unique_ptr<EntryStream> entries, ExtractOptions options)
    : options_(std::move(options)), stream_(std::move(entries)) {}

const TarHeader* Extractor::next() {
  auto header = stream_->next_header();
  if (!header) return nullptr;
  entry_ = std::move(*header);
  count(entry_.size_bytes);
  return &entry_;
}

void Extractor::count(uint64_t size_bytes) {
  if (++entries_ > options_.max_entries)
    fail(ErrorCode::kDamaged, "{} has more than {} entries", options_.what, options_.max_entries);
  if (size_bytes > options_.max_total_bytes - total_bytes_)
    fail(ErrorCode::kDamaged, "{} holds more than {}", options_.what, format_size(options_.max_total_bytes));
  total_bytes_ += size_bytes;
}

std::string Extractor::checked_path(std::string_view path) const {
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorCode::kDamaged, "{} has '{}', which {}", options_.what,
         printable(path.substr(0, kMaxShownBytes)), reason);
  };
  if (path.size() >= PATH_MAX) refuse(fmt::format("is longer than {} bytes", PATH_MAX - 1));
  if (path.empty() || path.starts_with('/')) refuse("is outside it");
  std::vector<std::string> names;
  for (const std::string_view name : split(path, '/')) {
    if (name == "..") refuse("is outside it");
    if (!name.empty() && name != ".") names.emplace_back(name);
  }
  if (names.size() > kMaxDepth) refuse(fmt::format("is more than {} folders deep", kMaxDepth));
  return join(names, "/");
}

std::string Extractor::shown(const std::string& path) const {
  if (path == kRoot) return printable(root_name_.native());
  return printable(root_name_ == "." ? path : (root_name_ / path).native());
}

void Extractor::fail_at(const std::string& path) const {
  const int error = errno;
  if (error == EXDEV || error == ELOOP)
    fail(ErrorCode::kFailed, "{} may not follow the symbolic link on the way to {}", options_.what,
         shown(path));
  throw system_error(error, shown(path));
}

mode_t Extractor::permissions() const {
  const mode_t kept = entry_.mode & (options_.privileged ? ALLPERMS : ACCESSPERMS | S_ISVTX);
  if (!options_.keep_accessible) return kept;
  return kept | (entry_.is_folder() ? S_IRWXU : S_IRUSR);
}

std::optional<Owner> Extractor::owner() const {
  if (!options_.privileged) return std::nullopt;
  return options_.owner.value_or(Owner{entry_.uid, entry_.gid});
}

// --- Folders

void Extractor::make_trusted_folder(const Path& path) const {
  if (path_exists(path)) return;
  if (path.has_parent_path() && path.has_relative_path()) make_trusted_folder(path.parent_path());
  if (::mkdir(path.c_str(), 0755) != 0) {
    if (errno == EEXIST) return;
    fail_errno("making the folder {}", path.native());
  }
  if (options_.owner && ::lchown(path.c_str(), options_.owner->uid, options_.owner->gid) != 0)
    fail_errno("{}", path.native());
}

void Extractor::open_root(const Path& folder) {
  finish();
  make_trusted_folder(folder);
  root_ = open_file(folder, O_PATH | O_DIRECTORY);
  root_name_ = folder;
}

void Extractor::narrow_root(std::string_view path) {
  finish();
  const std::string checked = checked_path(path);
  root_ = open_or_make_folder(checked);
  root_name_ = root_name_ == "." ? Path(checked) : root_name_ / checked;
}

void Extractor::make_folder(std::string_view path) { open_or_make_folder(checked_path(path)); }

UniqueFd Extractor::open_or_make_folder(const std::string& path) {
  // The folders to make, the deepest first.
  std::vector<std::string> missing;
  UniqueFd folder;
  for (std::string at = path; !(folder = open_folder(root_, at, O_PATH, options_.links));
       at = parent_of(at)) {
    if (errno != ENOENT || at == kRoot) fail_at(at);
    missing.push_back(at);
  }
  for (; !missing.empty(); missing.pop_back()) {
    const std::string name = last_name_of(missing.back());
    count(0);
    if (options_.check_space) options_.check_space(folder.get(), kPageBytes);
    const bool made = ::mkdirat(folder.get(), name.c_str(), 0755) == 0;
    if (!made && errno != EEXIST) fail_at(missing.back());
    folder = open_folder(folder, name, O_PATH, Links::kRefuse);
    if (!folder) fail_at(missing.back());
    if (made && options_.owner &&
        ::fchownat(folder.get(), "", options_.owner->uid, options_.owner->gid, AT_EMPTY_PATH) != 0) {
      fail_at(missing.back());
    }
  }
  return folder;
}

Extractor::Slot Extractor::open_slot(const std::string& path) {
  return {open_or_make_folder(parent_of(path)), last_name_of(path), path};
}

void Extractor::place_folder(const Slot& slot, std::optional<mode_t> present) {
  if (present && !S_ISDIR(*present) && ::unlinkat(slot.folder.get(), slot.name.c_str(), 0) != 0)
    fail_at(slot.path);
  if (!present || !S_ISDIR(*present)) {
    // Another copy into the same destination may have made the folder just now.
    if (::mkdirat(slot.folder.get(), slot.name.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_at(slot.path);
  } else if ((*present & S_IRWXU) != S_IRWXU && !options_.privileged) {
    // An earlier copy may have left the folder read-only. A failure of chmod is ignored here, and shows when
    // an entry is written into the folder.
    if (const UniqueFd closed = open_folder(slot.folder, slot.name, O_PATH, Links::kRefuse))
      ::chmod(fd_path(closed.get()).c_str(), (*present & ALLPERMS) | S_IRWXU);
  }
  if (options_.privileged) {
    const UniqueFd folder = open_folder(slot.folder, slot.name, O_RDONLY, Links::kRefuse);
    if (!folder) fail_at(slot.path);
    set_owner_and_attributes(folder.get(), slot.path);
  }
  if (unfinished_.insert_or_assign(slot.path, FolderAttributes{permissions(), entry_.modified}).second)
    unfinished_bytes_ += kMapNodeBytes + slot.path.size();
  if (unfinished_bytes_ > kMaxUnfinishedBytes)
    fail(ErrorCode::kDamaged, "{} has too many folders; copy it in parts", options_.what);
}

void Extractor::finish() {
  for (const auto& [path, attributes] : unfinished_) {
    const UniqueFd folder = open_folder(root_, path, O_RDONLY, options_.links);
    if (!folder) fail_at(path);
    // A folder that was there before may belong to someone else, and then stays as it is.
    if ((::fchmod(folder.get(), attributes.permissions) != 0 ||
         ::futimens(folder.get(), times_of(attributes.modified).data()) != 0) &&
        errno != EPERM && errno != EOPNOTSUPP) {
      fail_at(path);
    }
  }
  unfinished_.clear();
  unfinished_bytes_ = 0;
}

// --- Entries

void Extractor::check_replaceable(const Slot& slot, mode_t present) const {
  if ((present & S_IFMT) == (entry_.mode & S_IFMT)) return;
  if (S_ISDIR(present) || (entry_.is_folder() && !S_ISLNK(present))) {
    fail(ErrorCode::kFailed, "{} is {}a folder, and what is copied there is{}", shown(slot.path),
         entry_.is_folder() ? "not " : "", entry_.is_folder() ? "" : " not");
  }
  if (S_ISREG(present) || options_.replace_special_files) return;
  fail(ErrorCode::kFailed, "{} is {}, which {} may neither replace nor write through; remove it first",
       shown(slot.path), name_of_type(present), options_.what);
}

void Extractor::place(std::string_view path, std::string_view first_path) {
  const std::string checked = checked_path(path);
  if (is_device(entry_.mode) && !options_.privileged)
    fail(ErrorCode::kFailed, "{} is a device, which is not copied to the host", shown(checked));
  const Slot slot = open_slot(checked);
  if (options_.check_space) options_.check_space(slot.folder.get(), kPageBytes);
  std::optional<mode_t> present;
  if (struct stat status{};
      ::fstatat(slot.folder.get(), slot.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
    present = status.st_mode;
  } else if (errno != ENOENT) {
    fail_at(checked);
  }
  if (present && entry_.is_folder() && S_ISLNK(*present) &&
      open_folder(root_, checked, O_PATH, options_.links))
    return;
  // The type of a hard link is that of the file which it names.
  if (present && !entry_.hard_link) check_replaceable(slot, *present);
  entry_.is_folder() ? place_folder(slot, present) : place_other(slot, present.has_value(), first_path);
}

void Extractor::remove(std::string_view path) {
  const std::string checked = checked_path(path);
  const std::string name = last_name_of(checked);
  const UniqueFd folder = open_folder(root_, parent_of(checked), O_PATH, options_.links);
  const auto unlink = [&] {
    return ::unlinkat(folder.get(), name.c_str(), 0) == 0 ||
           (errno == EISDIR && ::unlinkat(folder.get(), name.c_str(), AT_REMOVEDIR) == 0);
  };
  if (folder && unlink()) return;
  // An earlier copy may have left the folder read-only.
  if (struct stat status{}; folder && errno == EACCES && ::fstat(folder.get(), &status) == 0) {
    const std::string handle = fd_path(folder.get());
    ::chmod(handle.c_str(), (status.st_mode & ALLPERMS) | S_IRWXU);
    const int error = unlink() ? 0 : errno;
    ::chmod(handle.c_str(), status.st_mode & ALLPERMS);
    if (error == 0) return;
    errno = error;
  }
  if (errno != ENOENT && errno != ENOTEMPTY) fail_at(checked);
}

// A file that is replaced stays intact until the new file, which is made under a temporary name, is complete.
void Extractor::place_other(const Slot& slot, bool replacing, std::string_view first_path) {
  const std::string name = replacing ? ".tmp-" + random_hex(16) : slot.name;
  if (entry_.hard_link) {
    create_hard_link(slot, name, first_path);
  } else if (entry_.has_content()) {
    create_file(slot, name);
  } else {
    create_special_file(slot, name);
  }
  if (!replacing) return;
  // If both names are links to the same file, rename(2) succeeds and leaves the temporary name in place.
  const ScopeExit discard([&] { ::unlinkat(slot.folder.get(), name.c_str(), 0); });
  if (::renameat(slot.folder.get(), name.c_str(), slot.folder.get(), slot.name.c_str()) == 0) return;
  if (errno != EBUSY || !entry_.has_content()) fail_at(slot.path);
  overwrite_mount_point(slot, name);
}

void Extractor::create_file(const Slot& slot, const std::string& name) {
  const UniqueFd file(
      ::openat(slot.folder.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file) fail_at(slot.path);
  ScopeExit discard([&] { ::unlinkat(slot.folder.get(), name.c_str(), 0); });
  const std::string what = shown(slot.path);
  const std::function<void(uint64_t)> before_writing = [&](uint64_t size_bytes) {
    if (options_.check_space) options_.check_space(slot.folder.get(), size_bytes);
  };
  while (const auto piece = stream_->next_piece()) write_sparsely(file.get(), *piece, before_writing, what);
  if (::ftruncate(file.get(), static_cast<off_t>(entry_.size_bytes)) != 0) fail_at(slot.path);
  set_owner_and_attributes(file.get(), slot.path);
  // Some filesystems keep neither modes nor times.
  if ((::fchmod(file.get(), permissions()) != 0 ||
       ::futimens(file.get(), times_of(entry_.modified).data()) != 0) &&
      errno != EPERM && errno != EOPNOTSUPP) {
    fail_at(slot.path);
  }
  discard.dismiss();
}

// The file that is linked to keeps its content and attributes, whatever this entry says, since the file may
// have names outside the root.
void Extractor::create_hard_link(const Slot& slot, const std::string& name, std::string_view first_path) {
  if (entry_.size_bytes > 0)
    fail(ErrorCode::kDamaged, "{} has content for the hard link {}", options_.what, shown(slot.path));
  const std::string first = checked_path(first_path);
  const std::string first_name = last_name_of(first);
  const UniqueFd folder = open_folder(root_, parent_of(first), O_PATH, options_.links);
  struct stat status {};
  if (!folder || ::fstatat(folder.get(), first_name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0)
    fail_at(first);
  if (S_ISDIR(status.st_mode) ||
      (!options_.privileged && (is_device(status.st_mode) || (status.st_mode & (S_ISUID | S_ISGID)) != 0))) {
    fail(ErrorCode::kDamaged, "{} has a hard link to {}, which is a folder, a device or a set-ID file",
         options_.what, shown(first));
  }
  entry_.mode = status.st_mode;
  if (::fstatat(slot.folder.get(), slot.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0)
    check_replaceable(slot, status.st_mode);
  if (::linkat(folder.get(), first_name.c_str(), slot.folder.get(), name.c_str(), 0) == 0) return;
  const int error = errno;
  throw system_error(error, shown(slot.path));
}

void Extractor::create_special_file(const Slot& slot, const std::string& name) const {
  const int folder = slot.folder.get();
  const bool link = S_ISLNK(entry_.mode);
  if (!link && !S_ISFIFO(entry_.mode) && !is_device(entry_.mode))
    fail(ErrorCode::kDamaged, "{} gives {} an unknown type", options_.what, shown(slot.path));
  // A device gets its mode from mknod, with the umask cleared, because a later chmod(2) would follow a link
  // that took the device's place. Changing the umask is safe, since only a guest's single-threaded job makes
  // devices.
  const std::optional<mode_t> mask = is_device(entry_.mode) ? std::optional(::umask(0)) : std::nullopt;
  const mode_t mode = (entry_.mode & S_IFMT) | (mask ? permissions() : S_IRUSR);
  const int result = link ? ::symlinkat(entry_.link_target.c_str(), folder, name.c_str())
                          : ::mknodat(folder, name.c_str(), mode, entry_.device);
  if (mask) ::umask(*mask);
  if (result != 0) fail_at(slot.path);
  ScopeExit discard([&] { ::unlinkat(folder, name.c_str(), 0); });
  if (const auto to = owner();
      to && ::fchownat(folder, name.c_str(), to->uid, to->gid, AT_SYMLINK_NOFOLLOW) != 0)
    fail_at(slot.path);
  if (S_ISFIFO(entry_.mode)) {
    const UniqueFd pipe(::openat(folder, name.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
    struct stat status {};
    if (!pipe || ::fstat(pipe.get(), &status) != 0 ||
        (S_ISFIFO(status.st_mode) && ::fchmod(pipe.get(), permissions()) != 0)) {
      fail_at(slot.path);
    }
  }
  const std::array<timespec, 2> times =
      link && !options_.privileged ? planted_link_times(entry_.modified) : times_of(entry_.modified);
  ::utimensat(folder, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  discard.dismiss();
}

// A file that is a mount point, as a guest's /etc/hosts is, can only be written in place.
void Extractor::overwrite_mount_point(const Slot& slot, const std::string& draft) const {
  constexpr int kFlags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  const UniqueFd from(::openat(slot.folder.get(), draft.c_str(), O_RDONLY | kFlags));
  if (!from) fail_at(slot.path);
  const UniqueFd to(::openat(slot.folder.get(), slot.name.c_str(), O_WRONLY | O_TRUNC | kFlags));
  if (!to) fail_at(slot.path);
  const std::string what = shown(slot.path);
  std::vector<std::byte> buffer(kBlockBytes);
  while (const size_t size = read_some(from.get(), buffer, what))
    write_all(to.get(), {buffer.data(), size}, what);
  ::fchmod(to.get(), permissions());
}

// The owner is set first, since a change of owner removes a file's capabilities.
void Extractor::set_owner_and_attributes(int file, const std::string& path) const {
  const auto to = owner();
  if (!to) return;
  if (::fchown(file, to->uid, to->gid) != 0) fail_at(path);
  for (const auto& [name, value] : entry_.extended_attributes) {
    // An archive from another system may have kinds of attribute that Linux lacks.
    if (::fsetxattr(file, name.c_str(), value.data(), value.size(), 0) != 0 && errno != EOPNOTSUPP)
      fail_at(path);
  }
}

void Extractor::write_content_to(int output, const std::string& name) {
  uint64_t written_bytes = 0;
  // Sparse files are refused. Our own archives have none, and a hole, however large, would have to be written
  // out as zeros.
  const auto require_written = [&](uint64_t size_bytes) {
    if (written_bytes != size_bytes)
      fail(ErrorCode::kDamaged, "{} has a sparse file, which cannot be written to {}", options_.what, name);
  };
  struct stat status {};
  const bool takes_space = options_.check_space && ::fstat(output, &status) == 0 && S_ISREG(status.st_mode);
  while (const auto piece = stream_->next_piece()) {
    require_written(piece->offset_bytes);
    if (takes_space) options_.check_space(output, piece->bytes.size());
    write_all(output, piece->bytes, name);
    written_bytes += piece->bytes.size();
  }
  require_written(entry_.size_bytes);
}

}  // namespace aenv::guest
