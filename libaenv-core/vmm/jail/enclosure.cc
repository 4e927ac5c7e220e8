#include "vmm/jail/enclosure.h"

#include <linux/fs.h>
#include <linux/sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/capability.h"
#include "base/distribution.h"
#include "base/error.h"
#include "base/mapping.h"
#include "base/text.h"
#include "storage/layer/import.h"
#include "vmm/jail/syscall_filter.h"

namespace aenv::vmm {
namespace {

// A VMM's user ID lies above the ranges that distributions hand to users and containers. It is this number
// plus the supervisor's PID.
constexpr uid_t kFirstUid = 0x70000000;
// Memory for the VMM's own code, heap and translation cache. Page tables take a share of the guest's size on
// top.
constexpr uint64_t kOverheadBytes = 512 * kMiB;
constexpr uint64_t kPageTableShare = 64;
constexpr uint32_t kSpareThreads = 128;
constexpr const char* kCgroupList = "cgroups";

// With no_new_privs, not even root regains capabilities through exec.
bool drop_privileges() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  const std::array<__user_cap_data_struct, 2> none{};
  const rlimit no_core{};
  return ::setrlimit(RLIMIT_CORE, &no_core) == 0 && ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::syscall(SYS_capset, &header, none.data()) == 0;
}

std::string_view how_to_get_cgroups() {
  if (::geteuid() == 0) return "a container needs `--privileged` for that";
  return path_exists("/run/systemd/system") ? "run aenv under `systemd-run --user --scope`"
                                            : "run aenv with `sudo`";
}

bool forbids_some_namespace() {
  return std::ranges::any_of(std::array{"ipc", "mnt", "net", "pid", "user", "uts"}, [](const char* kind) {
    return read_file_if_exists(fmt::format("/proc/sys/user/max_{}_namespaces", kind)) == "0\n";
  });
}

// Whether the errno means that the host forbids this kind of jail, so that a weaker one is worth trying. That
// is not so for a fault that would be the same with less confinement, or that may be temporary, such as a
// host that has run out of namespaces.
bool is_refusal(int error) {
  return error == EPERM || error == EACCES || error == EINVAL || error == ENOSYS || error == EUSERS ||
         error == EROFS || (error == ENOSPC && forbids_some_namespace());
}

// Copies a file and keeps its holes. On a filesystem that supports reflinks, no data is copied.
void copy_sparse(const Path& from, const Path& to) {
  const UniqueFd source = open_file(from, O_RDONLY);
  const UniqueFd copy = open_file(to, O_WRONLY | O_CREAT | O_EXCL, 0444);
  if (::ioctl(copy.get(), FICLONE, source.get()) == 0) return;
  const layer::FileSource file(open_file(fd_path(source.get()), O_RDONLY), from.native());
  if (::ftruncate(copy.get(), static_cast<off_t>(file.size_bytes())) != 0) fail_errno("{}", to.native());
  for (const layer::ByteRange& range : layer::data_ranges(file)) {
    auto in = static_cast<off_t>(range.offset_bytes);
    if (::lseek(copy.get(), in, SEEK_SET) < 0) fail_errno("{}", to.native());
    while (const uint64_t left = range.end_bytes() - static_cast<uint64_t>(in)) {
      if (::sendfile(copy.get(), source.get(), &in, left) <= 0) fail_errno("copying {}", from.native());
    }
  }
}

}  // namespace

// What the child has achieved, in memory that it shares with us until it runs the VMM.
struct Enclosure::Outcome {
  const char* failed_step = nullptr;
  bool made_tap = false;
  bool filtered = false;
  std::array<bool, ControlGroup::kMaxGroups> joined{};
};

Enclosure::Enclosure(Path folder, const GuestNeeds& guest, Isolation required)
    : folder_(std::move(folder)),
      required_(std::move(required)),
      limits_{.memory_bytes = guest.memory_bytes + guest.memory_bytes / kPageTableShare + kOverheadBytes,
              .cpus = guest.cpus + 1,
              .threads = guest.cpus + kSpareThreads},
      view_{{"/dev/null", "/dev/null", Access::kWrite}, {"/dev/urandom", "/dev/urandom"}},
      working_folder_(folder_) {
  clear_enclosure(folder_);
  remove_tree(folder_);
  make_directories(folder_);
  if (guest.needs_kvm) view_.push_back({"/dev/kvm", "/dev/kvm", Access::kWrite});
}

void Enclosure::expose(const std::string& name, const Path& host_path, Access access) {
  view_.push_back({host_path, Path(kJailFolder) / name, access});
}

void Enclosure::expose_shared(const std::string& name, const Path& host_path) {
  if (required_.strictness != Strictness::kOff) return expose(name, host_path, Access::kRead);
  copy_sparse(host_path, folder_ / name);
}

void Enclosure::add_file(const std::string& name, std::string_view content) {
  const UniqueFd file = open_file(folder_ / name, O_WRONLY | O_CREAT | O_EXCL);
  write_all(file.get(), as_bytes(content), name);
  ::fchmod(file.get(), 0644);
  expose(name, folder_ / name, Access::kRead);
}

void Enclosure::add_scratch(const std::string& name, uint64_t max_bytes) {
  scratch_files_.push_back(Path(kJailFolder) / name);
  scratch_bytes_ += max_bytes;
  limits_.memory_bytes += max_bytes;
}

void Enclosure::add_tap() {
  wants_tap_ = ::access("/dev/net/tun", R_OK | W_OK) == 0;
  if (wants_tap_) view_.push_back({"/dev/net/tun", "/dev/net/tun", Access::kWrite});
}

Child Enclosure::start(SpawnOptions options, const Jail* jail, int landlock_rules, Outcome& outcome) const {
  const auto& groups = control_group_->groups();
  // In a jail, the VMM can name no socket or process but its own.
  SyscallFilter filter({.may_connect = jail != nullptr,
                        .may_bind = !scratch_files_.empty(),
                        .may_name_any_process = jail != nullptr || needs_tkill_});
  outcome = {};
  options.fork = [&] {
    const uint64_t flags = jail != nullptr ? jail->clone_flags() : 0;
    if (!groups.empty() && groups.front().folder_fd) {
      clone_args arguments{.flags = flags | CLONE_INTO_CGROUP,
                           .exit_signal = SIGCHLD,
                           .cgroup = static_cast<uint64_t>(groups.front().folder_fd.get())};
      outcome.joined[0] = true;
      if (const long pid = ::syscall(SYS_clone3, &arguments, sizeof arguments); pid >= 0)
        return static_cast<pid_t>(pid);
      outcome.joined[0] = false;
    }
    const long pid = ::syscall(SYS_clone, flags | SIGCHLD, nullptr, nullptr, nullptr, 0);
    if (pid < 0 && jail != nullptr) outcome.failed_step = "making namespaces";
    return static_cast<pid_t>(pid);
  };
  options.prepare = [&] {
    for (size_t i = 0; i < groups.size(); ++i)
      outcome.joined[i] = outcome.joined[i] || ::write(groups[i].members.get(), "0", 1) == 1;
    if (jail != nullptr && (outcome.failed_step = jail->enter(outcome.made_tap)) != nullptr) return errno;
    if (!drop_privileges() || (landlock_rules >= 0 && !obey_landlock_rules(landlock_rules))) return errno;
    outcome.filtered = filter.install();
    return 0;
  };
  return Child(options);
}

std::optional<Child> Enclosure::start_jailed(const SpawnOptions& options, Outcome& outcome) {
  const Path mount_point = folder_ / "root";
  make_directories(mount_point);
  std::vector<std::optional<uid_t>> users;
  if (may_change_user()) users.emplace_back(kFirstUid + static_cast<uid_t>(::getpid()));
  // A read-only mount does not keep a device's owner from writing to it, so a VMM with a shared device must
  // not run as our own user.
  const bool shares_device = std::ranges::any_of(view_, [](const Exposed& exposed) {
    return exposed.access == Access::kRead && std::filesystem::is_block_file(exposed.host_path);
  });
  if (!shares_device) users.emplace_back();
  std::string refusal = "memory on a device needs a user of its own";
  for (const std::optional<uid_t> uid : users) {
    const Jail jail({view_, mount_point, uid, scratch_files_, scratch_bytes_, wants_tap_});
    try {
      Child child = start(options, &jail, -1, outcome);
      has_tap_ = outcome.made_tap;
      working_folder_ = fmt::format("/proc/{}/root{}", child.pid(), kJailFolder);
      confinement_.facts["vmm_namespaces"] = uid ? "ipc mnt net pid uts" : "ipc mnt net pid user uts";
      confinement_.facts["vmm_files"] = "own";
      if (uid) confinement_.facts["vmm_uid"] = std::to_string(*uid);
      return child;
    } catch (const Error& error) {
      if (outcome.failed_step == nullptr) throw;
      // From these calls ENOSPC does not mean that the host's disk is full.
      refusal = error.error_number() == ENOSPC
                    ? fmt::format("{}: the host allows no more", outcome.failed_step)
                    : system_error(error.error_number(), outcome.failed_step).what();
      if (!is_refusal(error.error_number())) fail(ErrorCode::kFailed, "confining the VMM: {}", refusal);
    }
  }
  shortfalls_[Safeguard::kNamespaces] =
      fmt::format("no namespaces ({}; {})", refusal, how_to_allow_user_namespaces());
  return std::nullopt;
}

// For a VMM without a jail: fills its folder with symbolic links that have the names which a jail would show.
SpawnOptions Enclosure::link_files_into_folder(SpawnOptions options) {
  const auto link = [&](const Path& target, const Path& name) {
    if (target != folder_ / name && ::symlink(target.c_str(), (folder_ / name).c_str()) != 0)
      fail_errno("linking {}", target.native());
  };
  for (const Exposed& exposed : view_) {
    if (exposed.path.parent_path() == kJailFolder) link(exposed.host_path, exposed.path.filename());
  }
  // The VMM reaches each scratch file through a descriptor of its own.
  options.fds.resize(std::max<size_t>(options.fds.size(), 3), -1);
  for (const Path& file : scratch_files_) {
    link(fd_path(static_cast<int>(options.fds.size())), file.filename());
    options.fds.push_back((unjailed_scratch_[file.filename()] = make_memory_file("scratch")).get());
  }
  options.directory = folder_;
  return options;
}

// Without namespaces, Landlock keeps the VMM from the user's files, and seccomp from the user's sockets and
// processes. Either one alone would leave it free to act as the user.
Child Enclosure::start_with_landlock(const SpawnOptions& options, Outcome& outcome) {
  const auto refuse = [&](std::string_view lack) {
    fail(ErrorCode::kFailed,
         "nothing here can confine the VMM: it would have {}, and {}; if you trust the guest as you trust "
         "this user, run `export AENV_CONFINEMENT=off`",
         shortfalls_.at(Safeguard::kNamespaces), lack);
  };
  const Landlock landlock = landlock_of_host();
  if (landlock == Landlock::kAbsent) refuse("the kernel offers no Landlock, which came with Linux 5.13");
  if (needs_tkill_ && landlock != Landlock::kFilesAndSignals)
    refuse("before Linux 6.12 it could signal the user's other processes, which with --vmm qemu it cannot");
  View allowed = view_;
  if (!scratch_files_.empty()) allowed.push_back({folder_, folder_, Access::kWrite});
  const UniqueFd rules = make_landlock_rules(allowed);
  Child child = start(link_files_into_folder(options), nullptr, rules.get(), outcome);
  if (!outcome.filtered) refuse("the kernel refuses seccomp");
  confinement_.facts["vmm_files"] = "landlock";
  may_connect_ = false;
  return child;
}

void Enclosure::describe_limits(const Outcome& outcome) {
  std::vector<std::string> unlimited;
  const auto describe = [&](Resource resource, const char* key, uint64_t limit, const char* noun) {
    const auto& groups = control_group_->groups();
    for (size_t i = 0; i < groups.size(); ++i) {
      if (!outcome.joined[i] || std::count(groups[i].limited.begin(), groups[i].limited.end(), resource) == 0)
        continue;
      confinement_.facts[key] = std::to_string(limit);
      confinement_.facts["vmm_cgroup"] = groups[i].folder.filename();
      return;
    }
    unlimited.emplace_back(noun);
  };
  describe(Resource::kMemory, "vmm_memory_limit_bytes", limits_.memory_bytes, "memory");
  describe(Resource::kCpu, "vmm_cpu_limit", limits_.cpus, "CPU");
  describe(Resource::kThreads, "vmm_process_limit", limits_.threads, "processes");
  if (!unlimited.empty()) {
    shortfalls_[Safeguard::kResourceLimits] =
        fmt::format("no limit on {} (this user cannot make such a cgroup here; {})", join(unlimited, ", "),
                    how_to_get_cgroups());
  }
}

// Records which safeguards are in force, and fails if a required one is missing.
void Enclosure::check_and_describe_safeguards() {
  std::vector<std::string> missing;
  std::vector<std::string> lost;
  for (const Safeguard safeguard : {Safeguard::kNamespaces, Safeguard::kUnprivilegedUser, Safeguard::kSeccomp,
                                    Safeguard::kResourceLimits}) {
    const auto shortfall = shortfalls_.find(safeguard);
    if (shortfall == shortfalls_.end()) {
      confinement_.isolation.safeguards.insert(safeguard);
      continue;
    }
    missing.push_back(shortfall->second);
    if (required_.safeguards.contains(safeguard)) lost.push_back(shortfall->second);
  }
  if (required_.strictness == Strictness::kStrict && !missing.empty()) {
    fail(ErrorCode::kFailed,
         "the setting confinement is strict, and the VMM would have {}; see aenv-security(7)",
         join(missing, " and "));
  }
  if (!lost.empty()) {
    fail(ErrorCode::kFailed,
         "the VMM would have {}, and so be less confined than before the VM slept; `aenv-vm resume` accepts "
         "that",
         join(lost, " and "));
  }
  confinement_.facts["confinement"] = missing.empty() ? "full" : "partial: " + join(missing, "; ");
  if (!missing.empty()) confinement_.facts[kShortfallFact] = join(missing, "; ");
}

Child Enclosure::spawn(SpawnOptions options) {
  options.die_with_parent = true;
  auto& facts = confinement_.facts;
  facts = {{"confinement", "off"},  {"vmm_uid", std::to_string(::geteuid())},
           {"vmm_seccomp", "none"}, {"vmm_capabilities", "inherited"},
           {"vmm_files", "all"},    {"vmm_namespaces", "none"}};
  for (const char* key : {"vmm_cgroup", "vmm_memory_limit_bytes", "vmm_cpu_limit", "vmm_process_limit"})
    facts[key] = "none";
  const Mapping shared = Mapping::shared(sizeof(Outcome));
  Outcome& outcome = *new (shared.bytes().data()) Outcome;
  confinement_.isolation.strictness = required_.strictness;
  if (required_.strictness == Strictness::kOff) return Child(link_files_into_folder(std::move(options)));

  options.inherit_environment = false;
  options.environment.emplace_back("PATH=/usr/local/bin:/usr/bin:/bin");
  options.program = std::filesystem::canonical(options.program);
  const View program = view_of_program(options.program, data_folders_);
  view_.insert(view_.end(), program.begin(), program.end());
  control_group_.emplace(limits_, folder_ / kCgroupList);
  std::optional<Child> jailed = start_jailed(options, outcome);
  Child child = jailed ? std::move(*jailed) : start_with_landlock(options, outcome);

  facts["vmm_capabilities"] = "none";
  if (facts["vmm_uid"] == "0")
    shortfalls_[Safeguard::kUnprivilegedUser] = "no user of its own (root is restricted here)";
  if (outcome.filtered) facts["vmm_seccomp"] = "filter";
  if (!outcome.filtered) shortfalls_[Safeguard::kSeccomp] = "no seccomp (the kernel refuses it)";
  describe_limits(outcome);
  check_and_describe_safeguards();
  return child;
}

Path Enclosure::path_of(const std::string& name) const {
  const auto scratch = unjailed_scratch_.find(name);
  return scratch == unjailed_scratch_.end() ? working_folder_ / name : Path(fd_path(scratch->second.get()));
}

void clear_enclosure(const Path& folder) { remove_control_groups(folder / kCgroupList); }

}  // namespace aenv::vmm
