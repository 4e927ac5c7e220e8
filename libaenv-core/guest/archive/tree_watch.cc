#include "guest/archive/tree_watch.h"

#include <sys/inotify.h>

#include <array>
#include <map>
#include <thread>

#include "base/error.h"
#include "guest/archive/listing.h"

namespace aenv::guest {
namespace {

// An editor saves a file in several steps, and a checkout changes many files. This lets them end first.
constexpr Milliseconds kSettleTime{50};
constexpr uint32_t kChanges =
    IN_CREATE | IN_DELETE | IN_MODIFY | IN_ATTRIB | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF;

class TreeWatch {
 public:
  TreeWatch(const Path& top, const Exclusions& exclusions)
      : top_(top),
        exclusions_(exclusions),
        events_(checked_fd(::inotify_init1(IN_CLOEXEC), "watching for changes")) {}

  [[nodiscard]] int fd() const { return events_.get(); }

  // Watches each folder that is not yet watched. A folder is watched before it is read, so none is missed.
  void add_folders() {
    if (!std::exchange(folders_changed_, false)) return;
    std::map<int, std::string> before = std::exchange(folders_, {});
    if (std::error_code missing; std::filesystem::is_directory(top_, missing)) {
      add_tree("");
    } else {
      // Editors replace a file, which a watch on the file itself would not survive.
      const Path file = std::filesystem::canonical(top_, missing);
      if (missing) throw system_error(missing.value(), shown_path(top_, ""));
      only_name_ = file.filename();
      add_folder(file.parent_path(), "");
    }
    for (const auto& [watch, path] : before) {
      if (!folders_.contains(watch)) ::inotify_rm_watch(events_.get(), watch);
    }
  }

  // Reads the events that are waiting, and returns whether any of them counts.
  bool take_events() {
    alignas(inotify_event) std::array<std::byte, 64 * kKiB> buffer;
    bool changed = false;
    for (size_t size = buffer.size(); size > buffer.size() / 2 && wait_readable(fd(), Deadline::after({}));) {
      size = read_some(fd(), buffer, "watching for changes");
      for (size_t at = 0; at < size;) {
        const auto* event = reinterpret_cast<const inotify_event*>(&buffer[at]);
        if (counts(*event)) {
          changed = true;
          if ((event->mask & (IN_ISDIR | IN_Q_OVERFLOW)) != 0 || event->len == 0) folders_changed_ = true;
        }
        at += sizeof *event + event->len;
      }
    }
    return changed;
  }

 private:
  [[nodiscard]] bool counts(const inotify_event& event) const {
    const auto folder = folders_.find(event.wd);
    if (folder == folders_.end()) return (event.mask & IN_Q_OVERFLOW) != 0;
    if (event.len == 0) return true;
    const std::string name = &event.name[0];
    if (!only_name_.empty()) return name == only_name_;
    return !exclusions_.matches(folder->second + name, (event.mask & IN_ISDIR) != 0);
  }

  void add_folder(const Path& folder, const std::string& prefix) {
    const int watch =
        ::inotify_add_watch(events_.get(), folder.c_str(), kChanges | IN_ONLYDIR | IN_EXCL_UNLINK);
    if (watch >= 0) {
      folders_[watch] = prefix;
    } else if (errno == ENOSPC) {
      fail(ErrorCode::kFailed,
           "{} has too many folders to watch; raise fs.inotify.max_user_watches, or use --exclude",
           shown_path(top_, ""));
    } else if (const int error = errno; error != ENOENT && error != ENOTDIR) {
      throw system_error(error, "watching " + shown_path(top_, prefix));
    }
  }

  void add_tree(const std::string& prefix) {
    add_folder(top_ / prefix, prefix);
    std::error_code gone;
    for (std::filesystem::directory_iterator entry(top_ / prefix, gone), end; entry != end;
         entry.increment(gone)) {
      if (entry->is_symlink(gone) || !entry->is_directory(gone)) continue;
      const std::string path = prefix + entry->path().filename().native();
      if (!exclusions_.matches(path, true)) add_tree(path + "/");
    }
  }

  const Path& top_;
  const Exclusions& exclusions_;
  const UniqueFd events_;
  std::map<int, std::string> folders_;  // each watch's path, which is empty or ends with a slash
  std::string only_name_;               // set if `top_` is a file
  bool folders_changed_ = true;
};

}  // namespace

void report_changes(const Path& top, const Exclusions& exclusions, int output) {
  for (TreeWatch watch(top, exclusions);;) {
    watch.add_folders();
    write_all(output, as_bytes("\n"), "reporting a change");
    do {
      std::array<pollfd, 2> fds{{{watch.fd(), POLLIN, 0}, {output, 0, 0}}};
      poll_until(fds, Deadline::never());
      if (fds[1].revents != 0) return;
    } while (!watch.take_events());
    std::this_thread::sleep_for(kSettleTime);
    watch.take_events();
  }
}

}  // namespace aenv::guest
