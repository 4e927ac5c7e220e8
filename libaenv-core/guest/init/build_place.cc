#include <sys/mount.h>
#include <sys/stat.h>

#include <array>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "guest/archive/extractor.h"
#include "guest/init/account.h"
#include "guest/init/build_jobs.h"
#include "guest/init/build_paths.h"

// Decides, by BuildKit's rules, where the files of a build step go and what they may replace. The extractor
// creates the files.
namespace aenv::guest {
namespace {

namespace fs = std::filesystem;
using Action = PlaceRequest::Action;

// Resolves USER[:GROUP]. A number without ":GROUP" is taken as the group's ID too, which is not so for the
// user that runs a command.
std::optional<Owner> find_owner(std::string owner) {
  if (owner.ends_with(':')) owner.pop_back();
  if (owner.empty()) return std::nullopt;
  const Account account = find_account(parse_unsigned(owner) ? owner + ":" + owner : owner);
  return Owner{account.uid, account.gid};
}

fs::file_status status_of(const Path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

UniqueFd clone_mount(const char* path) {
  return UniqueFd(::open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_SYMLINK_NOFOLLOW));
}

bool change_root(const UniqueFd& root) { return ::fchdir(root.get()) == 0 && ::chroot(".") == 0; }

// While this object exists, the process sees the root disk with nothing mounted on it.
class BareRoot {
 public:
  BareRoot() {
    // The agent has mounted files over these three, and those mounts must be removed for now. Using a clone
    // of the root without them is not enough, because a file that is a mount point anywhere cannot be
    // replaced.
    for (const char* path : {"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}) {
      UniqueFd cover = clone_mount(path);
      if (cover && ::umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        covers_.emplace_back(path, std::move(cover));
    }
    if (bare_ && !change_root(bare_)) fail_errno("entering the root disk");
  }
  BareRoot(const BareRoot&) = delete;
  BareRoot& operator=(const BareRoot&) = delete;
  ~BareRoot() {
    if (!change_root(usual_)) return;
    for (const auto& [path, cover] : covers_)
      ::move_mount(cover.get(), "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH);
  }

 private:
  const UniqueFd usual_ = open_file("/", O_PATH);
  const UniqueFd bare_ = clone_mount("/");  // empty before Linux 5.2
  std::vector<std::pair<const char*, UniqueFd>> covers_;
};

// Turns an absolute path into the relative one that the extractor takes when its root is "/".
std::string from_root(const Path& path) { return path == "/" ? "." : path.relative_path().native(); }

class Placer {
 public:
  Placer(const PlaceRequest& request, int input)
      : request_(request),
        destination_(request.overlays ? Path(request.destination) : follow_links(request.destination)),
        owner_(find_owner(request.owner)),
        extractor_(input, {.what = request.action == Action::kUnpack ? "the archive" : "the copy",
                           .links = Links::kFollowBeneath,
                           .privileged = true,
                           .owner = owner_,
                           .replace_special_files = true}) {}

  void copy() {
    extractor_.open_root("/");
    while (const TarHeader* entry = extractor_.next()) copy_entry(*entry);
    extractor_.finish();
  }

  // The destination becomes the root, so absolute names and links in the archive start from it.
  void unpack() {
    make_folder_path(destination_, 0755, owner_);
    const UniqueFd usual = open_file("/", O_PATH);
    if (!change_root(open_file(destination_, O_PATH))) fail_errno("entering {}", destination_.native());
    const ScopeExit leave([&] { change_root(usual); });
    overlaid_.clear();
    extractor_.open_root("/");
    while (const TarHeader* entry = extractor_.next()) unpack_entry(*entry);
    extractor_.finish();
  }

 private:
  // Makes a folder and those above it.
  void make_folder_path(const Path& folder, mode_t permissions, const std::optional<Owner>& owner) {
    if (!request_.overlays) {
      make_folders(follow_links(folder), permissions, owner);
      return;
    }
    Path path = "/";
    for (const Path& name : folder.relative_path()) {
      if (!overlaid_.insert(path /= name).second) continue;
      if (!fs::is_directory(status_of(path))) ::unlink(path.c_str());
      make_folders(path, permissions, owner);
      const Owner to = owner.value_or(Owner());
      if (::chown(path.c_str(), to.uid, to.gid) != 0 || ::chmod(path.c_str(), permissions) != 0)
        fail_errno("{}", path.native());
    }
  }

  // Removes what is at `path`, unless the extractor can replace it or merge with it.
  void remove_conflict(const Path& path, const TarHeader& entry) {
    const fs::file_status present = status_of(path);
    if (!fs::exists(present) || fs::is_directory(present) == entry.is_folder()) return;
    extractor_.finish();  // the extractor may have yet to set the modes of folders under `path`
    remove_tree(path);
  }

  [[nodiscard]] Path within_destination(std::string_view name) const {
    return destination_ / name.substr(name.find('/') + 1);
  }

  void copy_entry(const TarHeader& entry) {
    std::string_view name = entry.name;
    if (name.ends_with('/')) name.remove_suffix(1);
    const std::string_view kind = name.substr(0, name.find('/'));
    if (!made_destination_ && (request_.is_folder || kind != kSingleFiles)) {
      make_folder_path(destination_, request_.folder_permissions, owner_);
      made_destination_ = true;
    }
    if (name == kTreeTop) {
      if (request_.action == Action::kMirror) extractor_.place(from_root(destination_));
      return;
    }
    const bool into_folder = made_destination_ || (!request_.overlays && is_folder(destination_));
    if (!into_folder) make_folder_path(destination_.parent_path(), request_.folder_permissions, owner_);
    const Path path = into_folder ? within_destination(name) : destination_;
    if (request_.overlays) {
      remove_conflict(path, entry);
    } else if (entry.is_folder() && fs::is_symlink(status_of(path)) && !is_folder(path)) {
      fail(ErrorCode::kFailed, "{} is a link that leads to no folder, and a folder is copied there",
           path.native());
    } else if (kind == kParentFolders && fs::is_directory(status_of(path))) {
      if (::chmod(path.c_str(), entry.mode & ALLPERMS) != 0) fail_errno("{}", path.native());
      return;
    }
    extractor_.place(from_root(path), entry.hard_link ? from_root(within_destination(*entry.hard_link)) : "");
  }

  // The normal form of an entry's name, without a slash at either end. It begins with ".." only if the
  // extractor must refuse it.
  static std::string clean_name(const std::string& name) {
    const Path normal = (Path(".") / Path(name).relative_path()).lexically_normal();
    return normal.has_filename() ? normal : normal.parent_path();
  }

  void unpack_entry(const TarHeader& entry) {
    const std::string name = entry.name.size() < PATH_MAX ? clean_name(entry.name) : entry.name;
    if (name == ".") return;
    if (name.size() < PATH_MAX && *Path(name).begin() != "..") {
      const Path path = Path("/") / name;
      if (request_.overlays || !is_folder(path.parent_path()))
        make_folder_path(path.parent_path(), 0755, std::nullopt);
      remove_conflict(path, entry);
      if (request_.overlays && !S_ISREG(entry.mode)) overlaid_.insert(path);
    }
    extractor_.place(name, entry.hard_link ? clean_name(*entry.hard_link) : "");
  }

  const PlaceRequest& request_;
  const Path destination_;
  const std::optional<Owner> owner_;
  Extractor extractor_;
  bool made_destination_ = false;
  std::set<std::string> overlaid_;  // folders and links that this copy has already put in place
};

// Reads and discards the rest of the input. An archive may have bytes after its end marker, and its sender
// expects all of them to be read.
void drain(int input) {
  std::array<std::byte, 16 * kKiB> buffer{};
  while (read_some(input, buffer, "the archive") > 0) {
  }
}

}  // namespace

void place_files(const PlaceRequest& request, int input) {
  std::optional<BareRoot> root;
  if (!request.through_mounts) root.emplace();
  ::umask(0);
  if (request.action == Action::kUnpack) {
    Placer(request, input).unpack();
  } else if (request.action == Action::kCopy || request.action == Action::kMirror) {
    Placer(request, input).copy();
  } else if (const Path folder = follow_links(request.destination);
             request.action == Action::kMakeFolder || !fs::exists(status_of(folder))) {
    make_folders(folder, request.folder_permissions, find_owner(request.owner));
  }
  drain(input);
}

}  // namespace aenv::guest
