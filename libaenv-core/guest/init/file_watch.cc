#include <sys/inotify.h>

#include <array>

#include "base/error.h"
#include "guest/init/file_info.h"

namespace aenv::guest {
namespace {

namespace fs = std::filesystem;

constexpr auto kEvents =
    std::to_array<std::pair<uint32_t, FileEvent>>({{IN_CREATE | IN_MOVED_TO, FileEvent::kCreate},
                                                   {IN_MODIFY, FileEvent::kWrite},
                                                   {IN_DELETE, FileEvent::kRemove},
                                                   {IN_MOVED_FROM, FileEvent::kRename},
                                                   {IN_ATTRIB, FileEvent::kChange}});

class Watch {
 public:
  Watch(Path top, bool recursive, const FileReporter& reporter)
      : top_(std::move(top)),
        recursive_(recursive),
        reporter_(reporter),
        events_(checked_fd(::inotify_init1(IN_CLOEXEC), "watching a folder")) {
    add({}, false);
  }

  void pass_on_some() {
    alignas(inotify_event) std::array<std::byte, 16 * kKiB> buffer;
    const size_t size = read_some(events_.get(), buffer, "events");
    for (size_t at = 0; at < size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(&buffer[at]);
      pass_on(*event);
      at += sizeof *event + event->len;
    }
  }

 private:
  // Starts to watch a folder. The files that a new folder holds already were created before the watch, so
  // with `announce` they are reported as created.
  void add(const Path& name, bool announce) {
    uint32_t mask = IN_ONLYDIR | IN_EXCL_UNLINK;
    for (const auto& [bits, event] : kEvents) mask |= bits;
    const Path folder = name.empty() ? top_ : top_ / name;
    const int number = ::inotify_add_watch(events_.get(), folder.c_str(), mask);
    if (number < 0 && (name.empty() || (errno != ENOENT && errno != ENOTDIR)))
      fail_errno("watching {}", folder.native());
    if (number < 0) return;
    folders_[number] = name;
    std::error_code gone;
    for (fs::directory_iterator entry(folder, gone); recursive_ && entry != fs::directory_iterator();
         entry.increment(gone)) {
      const Path child = name / entry->path().filename();
      if (announce) report(FileEvent::kCreate, child);
      if (!entry->is_symlink(gone) && entry->is_directory(gone)) add(child, announce);
    }
  }

  // Stops watching a folder that has moved, perhaps out of the tree. If it is still in the tree, it is added
  // again under its new name.
  void forget(const Path& name) {
    std::erase_if(folders_, [&](const auto& folder) {
      const bool below = folder.second == name || folder.second.native().starts_with(name.native() + "/");
      if (below) ::inotify_rm_watch(events_.get(), folder.first);
      return below;
    });
  }

  void pass_on(const inotify_event& event) {
    if ((event.mask & IN_Q_OVERFLOW) != 0)
      fail(ErrorCode::kFailed, "events came faster than they were read, and some are lost");
    if ((event.mask & IN_IGNORED) != 0) folders_.erase(event.wd);
    if (event.len == 0 || !folders_.contains(event.wd)) return;
    const Path name = folders_.at(event.wd) / &event.name[0];
    for (const auto& [bits, kind] : kEvents) {
      if ((event.mask & bits) != 0) report(kind, name);
    }
    if (!recursive_ || (event.mask & IN_ISDIR) == 0) return;
    if ((event.mask & IN_MOVED_FROM) != 0) forget(name);
    if ((event.mask & (IN_CREATE | IN_MOVED_TO)) != 0) add(name, (event.mask & IN_CREATE) != 0);
  }

  void report(FileEvent event, const Path& name) const {
    const bool gone = event == FileEvent::kRemove || event == FileEvent::kRename;
    FileInfo info = gone ? FileInfo() : reporter_.find(top_ / name).value_or(FileInfo());
    // Skip events for a file that has no name yet, such as an upload in progress. The kernel reports it as
    // "#INODE".
    if (!gone && info.mode == 0 && event != FileEvent::kCreate && name.filename().native().starts_with('#'))
      return;
    info.event = event;
    info.event_name = name;
    FileReporter::report(info);
  }

  const Path top_;
  const bool recursive_;
  const FileReporter& reporter_;
  const UniqueFd events_;
  std::map<int, Path> folders_;  // by watch descriptor, relative to top_
};

}  // namespace

void watch_folder(const Path& folder, bool recursive, const FileReporter& reporter) {
  Watch watch(folder, recursive, reporter);
  reporter.report(folder);
  for (;;) watch.pass_on_some();
}

}  // namespace aenv::guest
