#include "storage/block/launch.h"

#include "base/error.h"
#include "base/lock.h"
#include "base/socket.h"
#include "base/text.h"

namespace aenv::block {
namespace {

// In an upgrade an earlier release passes these arguments to a later one, so new arguments may only be
// appended. Release 9e763e8 passes only those before kRequiredArguments.
constexpr std::string_view kDaemonArgument = "__daemon";
constexpr std::string_view kKeeperArgument = "__keeper";
enum ArgumentIndex : size_t {
  kRole,
  kFolder,
  kLock,
  kListener,
  kFuse,
  kFuseQuiet,
  kStays,
  kQuickDeaths,
  kParent,
  kRequiredArguments,
  kFuseJournal = kRequiredArguments,
};

constexpr uint64_t kMaxLogBytes = kMiB;
constexpr const char* kSelf = "/proc/self/exe";

std::vector<std::string> to_arguments(const Inheritance& from, Inheritance::Role role, int lock, int listener,
                                      int fuse, int fuse_journal) {
  return {std::string(role == Inheritance::Role::kDaemon ? kDaemonArgument : kKeeperArgument),
          from.files.folder.native(),
          std::to_string(lock),
          std::to_string(listener),
          from.fuse ? std::to_string(fuse) : "-",
          from.fuse_quiet ? "1" : "0",
          from.stays ? "1" : "0",
          std::to_string(from.quick_deaths),
          std::to_string(::getpid()),
          from.fuse_journal ? std::to_string(fuse_journal) : "-"};
}

int to_number(const std::string& word) { return static_cast<int>(parse_unsigned(word).value_or(UINT64_MAX)); }

UniqueFd adopt(const std::string& word) {
  if (word == "-") return {};
  if (::fcntl(to_number(word), F_SETFD, FD_CLOEXEC) != 0) fail_errno("inheriting descriptor {}", word);
  return UniqueFd(to_number(word));
}

// Whether /proc/self/exe is the daemon's program. When aenv runs from the relocatable archive, it is the
// dynamic loader instead.
bool can_run_self() {
  return std::filesystem::read_symlink(kSelf).filename().native().starts_with(kDaemonProgram);
}

}  // namespace

Path daemon_program() {
  return find_companion(kDaemonProgram) || !can_run_self() ? companion(kDaemonProgram) : kSelf;
}

UniqueFd DaemonFiles::open_log() const {
  UniqueFd fd(::open(log().c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  // The daemon must serve even if the disk is too full for a log.
  if (!fd) return open_file("/dev/null", O_WRONLY);
  trim_log();
  return fd;
}

void DaemonFiles::trim_log() const {
  std::error_code error;
  if (std::filesystem::file_size(log(), error) > kMaxLogBytes && !error)
    std::filesystem::resize_file(log(), 0, error);
}

std::optional<Inheritance> Inheritance::claim(const DaemonFiles& files) {
  make_directories(files.folder, 0700);
  const std::optional<FileLock> lock = FileLock::try_acquire(files.lock(), LockMode::kExclusive);
  if (!lock) return std::nullopt;
  // Replace the socket by a rename. If it were missing for a moment, supervisors would conclude that the
  // daemon was stopped on purpose.
  const Path draft = files.socket().native() + ".new";
  UniqueFd listener = listen_unix(draft);
  rename_path(draft, files.socket());
  return Inheritance{.files = files,
                     .lock = checked_fd(::fcntl(lock->fd(), F_DUPFD_CLOEXEC, 0), "keeping the daemon's lock"),
                     .listener = std::move(listener)};
}

std::optional<Inheritance> Inheritance::receive(const std::vector<std::string>& arguments) {
  if (arguments.size() < kRequiredArguments ||
      (arguments[kRole] != kDaemonArgument && arguments[kRole] != kKeeperArgument)) {
    return std::nullopt;
  }
  return Inheritance{
      .files = DaemonFiles(Path(arguments[kFolder])),
      .role = arguments[kRole] == kDaemonArgument ? Role::kDaemon : Role::kKeeper,
      .lock = adopt(arguments[kLock]),
      .listener = adopt(arguments[kListener]),
      .fuse = adopt(arguments[kFuse]),
      .fuse_journal = arguments.size() > kFuseJournal ? adopt(arguments[kFuseJournal]) : UniqueFd(),
      .fuse_quiet = arguments[kFuseQuiet] == "1",
      .stays = arguments[kStays] == "1",
      .quick_deaths = static_cast<unsigned>(to_number(arguments[kQuickDeaths])),
      .daemon_pid = to_number(arguments[kParent])};
}

void Inheritance::send(int socket) const {
  std::vector<int> fds{lock.get(), listener.get()};
  if (fuse) fds.insert(fds.end(), {fuse.get(), fuse_journal.get()});
  send_all(socket, as_bytes(std::string_view("i")), "the daemon's successor", Deadline::never(), fds);
}

std::optional<Inheritance> Inheritance::receive(const DaemonFiles& files, int socket) {
  std::byte byte{};
  std::vector<UniqueFd> fds;
  receive_some(socket, {&byte, 1}, "the block daemon", Deadline::never(), fds);
  if (fds.empty()) return std::nullopt;
  fds.resize(4);
  return Inheritance{.files = files,
                     .lock = std::move(fds[0]),
                     .listener = std::move(fds[1]),
                     .fuse = std::move(fds[2]),
                     .fuse_journal = std::move(fds[3]),
                     .fuse_quiet = true};
}

SpawnOptions Inheritance::spawn_options(Role new_role, int log) const {
  SpawnOptions options{.program = new_role == Role::kDaemon ? companion(kDaemonProgram) : daemon_program(),
                       .arguments = to_arguments(*this, new_role, 3, 4, 5, 6),
                       .fds = {-1, -1, log, lock.get(), listener.get()},
                       .directory = "/"};
  if (fuse) options.fds.insert(options.fds.end(), {fuse.get(), fuse_journal.get()});
  return options;
}

void Inheritance::become_daemon() const {
  for (const int fd : {lock.get(), listener.get(), fuse.get(), fuse_journal.get()}) {
    if (fd >= 0) ::fcntl(fd, F_SETFD, 0);
  }
  const std::vector<std::string> words =
      to_arguments(*this, Role::kDaemon, lock.get(), listener.get(), fuse.get(), fuse_journal.get());
  try {
    replace_process(daemon_program(), words);
  } catch (const Error&) {
    // The installed program cannot be run, for example because it is still being copied.
    if (!can_run_self()) throw;
    replace_process(kSelf, words);
  }
}

}  // namespace aenv::block
