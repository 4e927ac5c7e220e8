#include "vmm/jail/view.h"

#include <elf.h>
#include <linux/landlock.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/error.h"

namespace aenv::vmm {
namespace {

bool is_statically_linked(const Path& program) {
  const UniqueFd file(::open(program.c_str(), O_RDONLY | O_CLOEXEC));
  const auto read_at = [&](auto& record, uint64_t offset) {
    return ::pread(file.get(), &record, sizeof record, static_cast<off_t>(offset)) == sizeof record;
  };
  Elf64_Ehdr header{};
  if (!read_at(header, 0) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return false;
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    if (!read_at(segment, header.e_phoff + i * sizeof segment) || segment.p_type == PT_INTERP) return false;
  }
  return true;
}

// Whether the program came in our relocatable archive. Such a program is a launcher, which runs the real
// program from the archive's lib/aenv/.
bool is_bundled(const Path& program) {
  return program.parent_path().native().ends_with("/libexec/aenv/bundled");
}

bool lies_in(const Path& path, const Path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

// Landlock's interface as of Linux 6.12, which is newer than the headers that we build with.
struct RulesetAttributes {
  uint64_t file_rights, network_rights, scopes;
};
constexpr long kFirstVersionWithScopes = 6;
constexpr uint64_t kScopeAbstractSocketsAndSignals = 3;
constexpr uint64_t kAllFirstFileRights = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1;
constexpr long kFirstVersionWithTruncate = 3;
constexpr uint64_t kTruncate = 1 << 14;

long landlock_version() {
  return ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

}  // namespace

Path install_prefix_of(const Path& program) {
  const Path file = std::filesystem::weakly_canonical(program);
  const Path folder = file.parent_path();
  return is_bundled(file) ? folder.parent_path().parent_path().parent_path() : folder.parent_path();
}

View view_of_program(const Path& program, const std::vector<Path>& data_folders) {
  View view;
  const auto add = [&](const Path& path) {
    const auto holds_it = [&](const Exposed& other) { return lies_in(path, other.path); };
    if (std::none_of(view.begin(), view.end(), holds_it) && ::access(path.c_str(), F_OK) == 0)
      view.push_back({path, path});
  };
  const Path prefix = install_prefix_of(program);
  if (is_bundled(program)) {
    add(prefix / "lib/aenv");
    for (const Path& folder : data_folders) add(prefix / folder);
  } else if (!is_statically_linked(program)) {
    for (const char* path : {"/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store"}) add(path);
    for (const char* folder : {"lib", "lib64"}) add(prefix / folder);
    for (const Path& folder : data_folders) add(prefix / folder);
  }
  add(program);
  return view;
}

Landlock landlock_of_host() {
  const long version = landlock_version();
  if (version < 1) return Landlock::kAbsent;
  return version >= kFirstVersionWithScopes ? Landlock::kFilesAndSignals : Landlock::kFiles;
}

UniqueFd make_landlock_rules(const View& view) {
  const long version = landlock_version();
  const uint64_t truncate = version >= kFirstVersionWithTruncate ? kTruncate : 0;
  const RulesetAttributes handled{
      .file_rights = kAllFirstFileRights | truncate,
      .scopes = version >= kFirstVersionWithScopes ? kScopeAbstractSocketsAndSignals : 0};
  UniqueFd rules(static_cast<int>(::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0)));
  if (!rules) fail_errno("making Landlock rules for the VMM");
  for (const Exposed& exposed : view) {
    const UniqueFd file = open_file(exposed.host_path, O_PATH);
    const bool writable = exposed.access == Access::kWrite;
    landlock_path_beneath_attr rule{LANDLOCK_ACCESS_FS_READ_FILE, file.get()};
    if (std::filesystem::is_directory(exposed.host_path)) {
      rule.allowed_access |= LANDLOCK_ACCESS_FS_READ_DIR |
                             (writable ? LANDLOCK_ACCESS_FS_MAKE_SOCK : LANDLOCK_ACCESS_FS_EXECUTE);
    } else {
      rule.allowed_access |= writable ? LANDLOCK_ACCESS_FS_WRITE_FILE | truncate : LANDLOCK_ACCESS_FS_EXECUTE;
    }
    if (::syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0)
      fail_errno("allowing the VMM {}", exposed.host_path.native());
  }
  return rules;
}

bool obey_landlock_rules(int rules) { return ::syscall(SYS_landlock_restrict_self, rules, 0) == 0; }

}  // namespace aenv::vmm
