#include "guest/init/file_jobs.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "base/arch.h"
#include "base/error.h"
#include "base/text.h"
#include "guest/init/account.h"
#include "guest/init/file_info.h"

namespace aenv::guest {
namespace {

namespace fs = std::filesystem;

// Files in /proc and /sys give their size as 0 or one page, whatever they hold. So a file of up to a page is
// read whole to learn its size.
using arch::kPageBytes;

Account account_of(const FileRequest& request) try {
  return find_account(request.user);
} catch (const Error& error) {
  throw Error(error.code(), error.what(), kNoSuchUserErrno);
}

// Copies up to `max_bytes`, and returns how many bytes it copied.
uint64_t copy_bytes(int from, int to, uint64_t max_bytes, const Path& path) {
  std::array<std::byte, 64 * kKiB> buffer;
  uint64_t copied = 0;
  while (copied < max_bytes) {
    const size_t count = read_some(
        from, std::span(buffer).first(std::min<uint64_t>(max_bytes - copied, buffer.size())), path.native());
    if (count == 0) break;
    write_all(to, std::span(buffer).first(count), path.native());
    copied += count;
  }
  return copied;
}

class Job {
 public:
  explicit Job(FileRequest request) : request_(std::move(request)), account_(account_of(request_)) {
    if (request_.root.empty()) return;
    if (::chroot(request_.root.c_str()) != 0 || ::chdir("/") != 0) fail_errno("{}", request_.root);
    account_.home = Account().home;
  }

  void run(std::string_view job) const {
    const Path path = absolute(request_.path);
    if (job == "stat") return reporter_.report(path);
    if (job == "list") return list(path, request_.depth, true);
    if (job == "make-folder") return make_folder(path);
    if (job == "move") return move(path, absolute(request_.destination));
    if (job == "change") return change(path);
    if (job == "remove") return remove(path);
    if (job == "read") return read(path);
    if (job == "write") return write(path);
    if (job == "watch") watch_folder(path, request_.recursive, reporter_);
    fail(ErrorCode::kUsage, "this guest's agent has no job '{}' for files; start it again with --cold", job);
  }

 private:
  [[nodiscard]] Path absolute(const std::string& typed) const {
    const Path path = from_home(account_, typed).lexically_normal();
    return path.has_filename() ? path : path.parent_path();
  }

  // Sets the owner and mode that the request gives. Where it gives no owner, a new file goes to the request's
  // user.
  void set_owner_and_mode(int file, const Path& path, bool is_new) const {
    const auto number = [](const std::string& text, uint32_t usual) {
      return static_cast<uint32_t>(parse_unsigned(text).value_or(usual));
    };
    constexpr uint32_t kKeep = UINT32_MAX;
    const uid_t uid = number(request_.uid, is_new ? account_.uid : kKeep);
    const gid_t gid = number(request_.gid, is_new ? account_.gid : kKeep);
    if ((uid != kKeep || gid != kKeep) && ::fchown(file, uid, gid) != 0) fail_errno("{}", path.native());
    if (!request_.permissions.empty() && ::fchmod(file, number(request_.permissions, 0)) != 0)
      fail_errno("{}", path.native());
  }

  void make_parents(const Path& path) const {
    const Path parent = path.parent_path();
    if (!request_.make_parents || parent == path || path_exists(parent)) return;
    make_parents(parent);
    if (::mkdir(parent.c_str(), 0755) != 0) {
      if (errno != EEXIST) fail_errno("{}", parent.native());
    } else if (::chown(parent.c_str(), account_.uid, account_.gid) != 0) {
      fail_errno("{}", parent.native());
    }
  }

  void list(const Path& folder, uint32_t depth, bool is_top) const {
    std::error_code error;
    std::vector<Path> children;
    for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
         entry.increment(error))
      children.push_back(entry->path());
    if (error && is_top) throw system_error(error.value(), folder.native());
    std::ranges::sort(children);
    for (const Path& child : children) {
      const auto info = reporter_.find(child);
      if (!info) continue;
      FileReporter::report(*info);
      if (depth > 1 && S_ISDIR(info->mode)) list(child, depth - 1, false);
    }
  }

  void make_folder(const Path& path) const {
    make_parents(path);
    const bool is_new = ::mkdir(path.c_str(), 0755) == 0;
    if (!is_new && errno != EEXIST) fail_errno("{}", path.native());
    if (!is_new && !fs::is_directory(path)) throw system_error(ENOTDIR, path.native());
    if (!is_new && !request_.idempotent) throw system_error(EEXIST, path.native());
    set_owner_and_mode(open_file(path, O_RDONLY | O_DIRECTORY).get(), path, is_new);
    reporter_.report(path);
  }

  void move(const Path& source, const Path& destination) const {
    if (!reporter_.find(source)) throw system_error(ENOENT, source.native());
    make_parents(destination);
    if (::rename(source.c_str(), destination.c_str()) != 0)
      fail_errno("moving {} to {}", source.native(), destination.native());
    reporter_.report(destination);
  }

  void change(const Path& path) const {
    set_owner_and_mode(open_file(path, O_RDONLY | O_NONBLOCK).get(), path, false);
    reporter_.report(path);
  }

  void remove(const Path& path) const {
    // Refuse "/" and an empty path, which means the home folder. A client's script may produce either from an
    // unset variable.
    if (path == "/" || request_.path.empty())
      throw Error(ErrorCode::kUsage, "give the path to remove, and not /", EINVAL);
    if (!request_.idempotent && !reporter_.find(path)) throw system_error(ENOENT, path.native());
    std::error_code error;
    fs::remove_all(path, error);
    if (error && error.value() != ENOTDIR) throw system_error(error.value(), path.native());
  }

  // Returns nullopt if the file is missing. Anything but a regular file is an error, since opening it might
  // block, and reading it might never end.
  static std::optional<uint64_t> size_if_regular(const Path& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return std::nullopt;
    if (S_ISDIR(status.st_mode)) throw system_error(EISDIR, path.native());
    if (!S_ISREG(status.st_mode))
      throw Error(ErrorCode::kUsage, path.native() + " is not a regular file", EINVAL);
    return static_cast<uint64_t>(status.st_size);
  }

  static void read(const Path& path) {
    if (!size_if_regular(path)) throw system_error(errno == ENOTDIR ? ENOENT : errno, path.native());
    const UniqueFd file = open_file(path, O_RDONLY);
    uint64_t size_bytes = size_of(file.get(), path.native());
    const bool small = size_bytes <= kPageBytes;
    const std::string content = small ? read_to_end(file.get(), path.native(), 16 * kMiB) : "";
    if (small) size_bytes = content.size();
    FileReporter::report({.path = path, .size_bytes = size_bytes});
    write_all(STDOUT_FILENO, as_bytes(content), "stdout");
    // An error record would now be taken for file content, so the client sees a failure only as too few
    // bytes.
    try {
      if (!small) copy_bytes(file.get(), STDOUT_FILENO, size_bytes, path);
    } catch (const Error&) {
      ::_exit(1);
    }
  }

  // The content is first written to a file without a name, so an upload that is cut off changes nothing. An
  // existing file is then rewritten in place, which keeps its links, mounts and open descriptors.
  void write(const Path& path) const {
    const bool exists = size_if_regular(path).has_value();
    if (exists && !request_.idempotent) throw system_error(EEXIST, path.native());
    make_parents(path);
    const UniqueFd folder = open_file(path.parent_path(), O_PATH | O_DIRECTORY);
    const UniqueFd draft(::openat(folder.get(), ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0644));
    if (draft) copy_bytes(STDIN_FILENO, draft.get(), UINT64_MAX, path);
    if (draft && !exists && publish(draft.get(), path)) return reporter_.report(path);

    // The rewrite must not be stopped halfway, so a child does it outside the process group that the agent
    // kills.
    if (const pid_t child = draft ? ::fork() : 0; child > 0) {
      ::waitpid(child, nullptr, 0);
      return;
    }
    if (draft) ::setsid();
    const UniqueFd file = open_file(path, O_WRONLY | O_CREAT);
    const auto size = static_cast<off_t>(draft ? size_of(draft.get(), path.native()) : 0);
    // Allocate the space first, so that a full disk is reported before the old content is touched.
    if (size > 0 && ::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, size) != 0 && errno == ENOSPC)
      fail_errno("{}", path.native());
    if (draft) ::lseek(draft.get(), 0, SEEK_SET);
    const uint64_t written = copy_bytes(draft ? draft.get() : STDIN_FILENO, file.get(), UINT64_MAX, path);
    if (size_of(file.get(), path.native()) > written &&
        ::ftruncate(file.get(), static_cast<off_t>(written)) != 0 && draft)
      fail_errno("{}", path.native());
    set_owner_and_mode(file.get(), path, !exists);
    set_attributes(file.get(), request_.attributes);
    reporter_.report(path);
  }

  // Gives the finished file its name. Returns false if the name turns out to be taken by something, such as a
  // link that leads nowhere.
  [[nodiscard]] bool publish(int draft, const Path& path) const {
    set_owner_and_mode(draft, path, true);
    set_attributes(draft, request_.attributes);
    if (::linkat(draft, "", AT_FDCWD, path.c_str(), AT_EMPTY_PATH) != 0) {
      if (errno != EEXIST) fail_errno("{}", path.native());
      return false;
    }
    // Watchers expect a write after the creation, and inotify reports setting only the modification time as a
    // write.
    const std::array<timespec, 2> times{{{0, UTIME_OMIT}, {0, UTIME_NOW}}};
    ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
    return true;
  }

  const FileRequest request_;
  Account account_;
  const FileReporter reporter_;
};

}  // namespace

int run_file_job(const std::vector<std::string>& words) {
  if (words.at(1) == "usage") {
    write_all(STDOUT_FILENO, as_bytes(to_record_line(agent::encode(measure_usage()))), "stdout");
    return 0;
  }
  try {
    Job(agent::decode<FileRequest>(words.at(2))).run(words[1]);
    return 0;
  } catch (const Error& error) {
    FileReporter::report(
        {.error = error.what(), .error_number = static_cast<uint32_t>(error.error_number())});
    return 1;
  }
}

}  // namespace aenv::guest
