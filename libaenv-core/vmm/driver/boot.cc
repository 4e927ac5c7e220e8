#include "vmm/driver/boot.h"

#include <sys/stat.h>

#include "base/format.h"
#include "base/process.h"
#include "vmm/arch/cpu.h"
#include "vmm/arch/hardware.h"
#include "vmm/driver/accelerator.h"

namespace aenv::vmm {
namespace {

// One entry of the "newc" cpio format, the only one that the kernel reads. libarchive could write it, but
// loading that library would slow the start of every supervisor.
void add_entry(std::string& archive, std::string_view name, mode_t mode, std::string_view content,
               unsigned major = 0, unsigned minor = 0) {
  const auto inode = archive.size() + 1;
  archive += fmt::format("070701{:08x}{:08x}{:016x}{:08x}{:08x}{:08x}{:016x}{:08x}{:08x}{:08x}{:08x}", inode,
                         mode, 0, 1, 0, content.size(), 0, major, minor, name.size() + 1, 0);
  archive.append(name).push_back('\0');
  archive.resize(round_up(archive.size(), 4));
  archive += content;
  archive.resize(round_up(archive.size(), 4));
}

// The iterator gives each folder before its contents, as the kernel's unpacker needs.
void add_tree(std::string& archive, const Path& top) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(top)) {
    const bool is_folder = entry.is_directory();
    add_entry(archive, entry.path().lexically_relative(top).native(), (is_folder ? S_IFDIR : S_IFREG) | 0755,
              is_folder ? "" : read_file(entry.path()));
  }
}

}  // namespace

std::string make_initramfs(const Path& agent, const std::vector<Path>& modules) {
  std::string archive;
  add_entry(archive, "dev", S_IFDIR | 0755, {});
  add_entry(archive, "dev/console", S_IFCHR | 0600, {}, 5, 1);
  add_entry(archive, "init", S_IFREG | 0755, read_file(agent));
  if (const auto libraries = find_companion("guest-libraries")) add_tree(archive, *libraries);
  add_entry(archive, "modules", S_IFDIR | 0755, {});
  for (size_t i = 0; i < modules.size(); ++i) {
    add_entry(archive, fmt::format("modules/{:03}-{}", i, modules[i].filename().native()), S_IFREG | 0644,
              read_file(modules[i]));
  }
  add_entry(archive, "TRAILER!!!", 0, {});
  return archive;
}

std::string kernel_command_line(const store::Machine& machine) {
  // A panic or a reboot ends the VMM at once.
  std::string line = fmt::format("{} cryptomgr.notests nowatchdog", arch::kKernelOptions);
  // A guest belongs to a single tenant, so it is not hardened against itself.
  line +=
      " mitigations=off init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off audit=0 "
      "lsm=landlock";
  // A page that the guest frees reverts to its content in the snapshot, so the kernel must not rely on a
  // freed page staying zeroed or poisoned.
  line += " init_on_free=0 page_poison=0";
  // Memory goes back to the host in runs of 128 KiB once it is free, and cached files are freed once they
  // have lain unused for a minute. The sampling intervals are long, so that an idle guest is seldom woken.
  line +=
      " transparent_hugepage=madvise page_reporting.page_reporting_order=5 damon_reclaim.enabled=Y"
      " damon_reclaim.skip_anon=Y damon_reclaim.min_age=60000000 damon_reclaim.sample_interval=1000000"
      " damon_reclaim.aggr_interval=20000000 damon_reclaim.wmarks_high=1000 damon_reclaim.wmarks_mid=1000"
      " damon_reclaim.wmarks_low=0 damon_reclaim.quota_ms=100";
  // Compacting ahead of need would wake the guest twice a second, and change pages that it shares with other
  // clones.
  line += " sysctl.vm.compaction_proactiveness=0";
  if (is_emulated(machine)) {
    // The emulator translates code anew for each address that it runs at, so address randomization is turned
    // off. Each clone must also translate every kernel path that it takes, so optional scheduler features are
    // turned off too.
    line += " norandmaps psi=0 noautogroup preempt=none " + arch::emulated_kernel_options();
  }
  return line;
}

}  // namespace aenv::vmm
