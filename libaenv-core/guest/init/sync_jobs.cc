#include "guest/init/sync_jobs.h"

#include <sys/mount.h>

#include "base/error.h"
#include "base/units.h"
#include "guest/archive/sync_stream.h"
#include "guest/archive/tree_watch.h"
#include "guest/init/account.h"
#include "guest/init/devices.h"

namespace aenv::guest {
namespace {

void write_to_host(ByteView bytes) { write_all(STDOUT_FILENO, bytes, "stdout"); }

std::string read_from_host() { return read_to_end(STDIN_FILENO, "stdin", kMaxListingBytes); }

Owner owner_named(const std::string& user) {
  const Account account = find_account(user);
  return {account.uid, account.gid};
}

void list_destination(const Path& top, const Owner& owner, bool all_folders, Exclusions exclusions) {
  ListOptions options{ListingOf::kDestination, std::move(exclusions)};
  if (!all_folders) {
    const std::string folders = read_from_host();
    options.folders.emplace();
    for (Unpacker packed(folders); !packed.at_end();) options.folders->emplace(packed.text());
  }
  std::string ids;
  pack_numbers(ids, owner.uid, owner.gid);
  write_to_host(as_bytes(ids));
  list_tree(top, options, write_to_host);
}

// The host has judged from the guest's disk, which does not show unwritten files or other mounts.
void check_mount_point(const Path& folder) {
  Path path = "/";
  for (const Path& name : folder.relative_path()) {
    struct stat status {};
    if (::lstat((path /= name).c_str(), &status) != 0) return;
    if (!S_ISDIR(status.st_mode)) fail(ErrorCode::kRetry, "{} is not a folder", path.native());
  }
  if (!std::filesystem::is_empty(folder)) fail(ErrorCode::kRetry, "{} has files", folder.native());
}

// Mounting writes the superblock, and with barriers that would wait until the host has synced the whole copy.
// So they are turned on only afterwards. Prefetching would have the guest build the bitmap of every block
// group, while its first command runs.
void mount_copy(const Path& device, const Path& folder) {
  const auto mount = [&](unsigned long flags, const char* options) {
    return ::mount(device.c_str(), folder.c_str(), "ext4", MS_NOATIME | flags, options) == 0;
  };
  // A kernel before 5.13 lacks the last option, and prefetches nothing.
  const bool mounted = mount(0, "discard,noinit_itable,nobarrier,no_prefetch_block_bitmaps") ||
                       (errno == EINVAL && mount(0, "discard,noinit_itable,nobarrier"));
  if (!mounted || !mount(MS_REMOUNT, "barrier"))
    fail_errno("mounting the ext4 filesystem on {}", device.native());
}

void attach_copy(uint32_t slot, uint64_t size_bytes, const Path& folder) {
  check_mount_point(folder);
  await_disk_size(slot, size_bytes);
  std::vector<Path> new_parents;
  for (Path parent = folder.parent_path(); !path_exists(parent); parent = parent.parent_path())
    new_parents.push_back(parent);
  make_directories(folder);
  mount_copy(disk_device(slot), folder);
  struct stat top {};
  if (::stat(folder.c_str(), &top) != 0) fail_errno("{}", folder.native());
  for (const Path& parent : new_parents) {
    if (::lchown(parent.c_str(), top.st_uid, top.st_gid) != 0) fail_errno("{}", parent.native());
  }
}

}  // namespace

int run_sync_job(const std::vector<std::string>& words) {
  const auto is = [&](std::string_view name, size_t operands) {
    return words.size() >= operands + 2 && words[1] == name;
  };
  const auto patterns_from = [&](ptrdiff_t first) {
    return Exclusions({words.begin() + first, words.end()});
  };
  if (is("list-source", 1)) {
    list_tree(words[2], {ListingOf::kSource, patterns_from(3)}, write_to_host);
  } else if (is("list-destination", 3)) {
    list_destination(words[2], owner_named(words[3]), words[4] == "all", patterns_from(5));
  } else if (is("send", 1)) {
    send_contents(words[2], unpack_plan(read_from_host()), write_to_host);
  } else if (is("receive", 2)) {
    receive_sync(STDIN_FILENO, words[2],
                 {.links = Links::kFollowBeneath, .privileged = true, .owner = owner_named(words[3])});
  } else if (is("watch", 1)) {
    report_changes(words[2], patterns_from(3), STDOUT_FILENO);
  } else if (is("attach", 3)) {
    attach_copy(static_cast<uint32_t>(parse_count(words[2], 1, 25)), parse_size(words[3]), words[4]);
  } else {
    fail(ErrorCode::kUsage, "the job '{}' does not take these operands", words.at(0));
  }
  return 0;
}

}  // namespace aenv::guest
