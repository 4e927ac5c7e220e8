#include "guest/archive/planted_links.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/text.h"

namespace aenv::guest {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // as in the kernel
constexpr time_t kMarkAccessSeconds = 4'102'444'800;
// Some filesystems clamp kMarkAccessSeconds to the year 2038, so any access time this far ahead counts as a
// mark.
constexpr time_t kMinMarkLeadSeconds = time_t{365} * 24 * 3600;
constexpr long kMarkNanoseconds = 236'887'013;

bool is_marked(const struct stat& link) {
  return link.st_mtim.tv_nsec == kMarkNanoseconds || link.st_atime > std::time(nullptr) + kMinMarkLeadSeconds;
}

bool leaves_its_folder(const Path& target) {
  return target.is_absolute() || std::find(target.begin(), target.end(), "..") != target.end();
}

// These folders hold /dev/stdout, /dev/fd/63 and their like.
bool is_system_folder(const Path& folder) {
  return folder == "/dev" || folder.native().starts_with("/proc/");
}

// Resolves as much of `path` as exists, starting in the folder `at`, whose own path holds no links. Throws at
// a link that must not be followed.
void walk(Path at, const Path& path, bool is_written, int& links_left) {
  for (auto name = path.begin(); name != path.end(); ++name) {
    const Path folder = at.has_filename() ? at : at.parent_path();
    const Path link = (folder / *name).lexically_normal();
    at = link;
    struct stat status {};
    if (::lstat(link.c_str(), &status) != 0) return;
    if (!S_ISLNK(status.st_mode)) continue;
    if (--links_left < 0) throw system_error(ELOOP, printable(link.native()));
    std::error_code error;
    const Path target = fs::read_symlink(link, error);
    const auto refuse = [&](std::string_view reason) {
      fail(ErrorCode::kFailed,
           "{} is a symbolic link to {}, {}; remove it, or name its target if you mean that",
           printable(link.native()), printable(target.native()), reason);
    };
    if (is_marked(status)) refuse("which was copied out of a VM");
    const bool ends_write = is_written && std::next(name) == path.end();
    if (ends_write && leaves_its_folder(target) && !is_system_folder(folder) &&
        !fs::is_directory(link, error))
      refuse("which is outside its folder");
    walk(folder, target, ends_write, links_left);
    at = fs::canonical(link, error);
    if (error) return;
  }
}

void check_path(const Path& path, bool is_written) {
  int links_left = kMaxLinks;
  walk(path.is_absolute() ? "/" : fs::current_path(), path, is_written, links_left);
}

}  // namespace

std::array<timespec, 2> planted_link_times(timespec modified) {
  // The modification time is capped at the present because, under relatime, a read would reset an access time
  // that is not later than the modification time.
  return {timespec{kMarkAccessSeconds, 0},
          timespec{std::min(modified.tv_sec, std::time(nullptr)), kMarkNanoseconds}};
}

void check_path_to_read(const Path& path) { check_path(path, false); }

void check_path_to_write(const Path& path) { check_path(path, true); }

}  // namespace aenv::guest
