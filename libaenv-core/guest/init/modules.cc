#include "guest/init/modules.h"

#include <archive.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <memory>

#include "base/text.h"
#include "guest/init/devices.h"
#include "guest/init/module_table.h"
#include "guest/init/mounts.h"
#include "guest/init/settings.h"

namespace aenv::guest {
namespace {

constexpr const char* kModuleDevice = "/dev/aenv/.module-disk";  // a link to the disk's device
constexpr const char* kModuleMount = "/dev/aenv/modules";
constexpr const char* kOwnLibraries = "/dev/aenv/.lib";

void make_link(const Path& target, const Path& link) {
  ::unlink(link.c_str());
  if (::symlink(target.c_str(), link.c_str()) != 0) fail_errno("making {}", link.native());
}

void write_program(const Path& path, std::string_view content) {
  write_all(open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0755).get(), as_bytes(content), path.native());
}

std::string read_module(const Path& file) {
  constexpr size_t kStepBytes = 64 * kKiB;
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), &archive_read_free);
  const auto check = [&](la_ssize_t result) {
    if (result >= 0) return static_cast<size_t>(result);
    const char* cause = archive_error_string(reader.get());
    fail(ErrorCode::kDamaged, "{}: {}", file.native(), cause != nullptr ? cause : "it cannot be unpacked");
  };
  for (const auto enable : {archive_read_support_filter_gzip, archive_read_support_filter_xz,
                            archive_read_support_filter_zstd, archive_read_support_format_raw}) {
    enable(reader.get());
  }
  archive_entry* entry = nullptr;
  check(archive_read_open_filename(reader.get(), file.c_str(), kStepBytes));
  check(archive_read_next_header(reader.get(), &entry));
  std::string elf;
  std::array<char, kStepBytes> buffer;
  while (const size_t count = check(archive_read_data(reader.get(), buffer.data(), buffer.size())))
    elf.append(buffer.data(), count);
  return elf;
}

void insert_module(const ModuleTable::Step& step, const std::string& parameters) {
  if (read_file_if_exists(Path("/sys/module") / step.name / "initstate") == "live\n") return;
  const std::string elf = read_module(step.file);
  if (::syscall(SYS_init_module, elf.data(), elf.size(), parameters.c_str()) != 0 && errno != EEXIST &&
      step.required) {
    fail_errno("loading the module {}", step.name);
  }
}

// An alias may stand for several modules, such as one for each kind of processor. It is enough that one
// loads.
void load_module(const std::string& name, const std::string& parameters) {
  const ModuleTable table(mount_module_disk());
  const std::vector<std::string> modules = table.resolve(name);
  if (modules.empty() && !table.is_built_in(name))
    fail(ErrorCode::kNotFound, "the guest's kernel has no module '{}'", printable(name));
  size_t failures = 0;
  for (const std::string& module : modules) {
    try {
      for (const auto& step : table.plan(module)) insert_module(step, step.name == module ? parameters : "");
    } catch (const Error&) {
      if (++failures == modules.size()) throw;
    }
  }
}

}  // namespace

// The image has neither our libraries nor their loader, so the kernel must run `LOADER --library-path FOLDER
// AGENT`. A "#!" line passes only one argument and then its script's own path. So that takes two scripts, and
// the path of the inner one doubles as a list of folders.
void keep_own_libraries() {
  if (::getauxval(AT_BASE) == 0) return;
  struct Libraries {
    std::vector<Path> files;
    Path loader;
  } found;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& libraries = *static_cast<Libraries*>(data);
        if (library->dlpi_name[0] == '/') libraries.files.emplace_back(library->dlpi_name);
        if (library->dlpi_addr == ::getauxval(AT_BASE)) libraries.loader = library->dlpi_name;
        return 0;
      },
      &found);
  const Path initramfs = fmt::format("/proc/1/fd/{}", open_file("/", O_PATH).release());
  make_directories(kOwnLibraries);
  for (const Path& file : found.files)
    make_link(initramfs / file.relative_path(), kOwnLibraries / file.filename());
  const std::string inner = fmt::format("{}:loader", kOwnLibraries);
  write_program(inner, fmt::format("#!{}{} --library-path\n", initramfs.native(), found.loader.native()));
  write_program(kModuleLoader, fmt::format("#!{} {}/init\n", inner, initramfs.native()));
}

void use_module_disk(uint32_t slot, uint64_t size_bytes) {
  await_disk_size(slot, size_bytes);
  make_link(disk_device(slot), kModuleDevice);
  if (!path_exists(kModuleLoader)) {
    write_program(kModuleLoader, {});
    attach("/proc/self/exe", kModuleLoader, nullptr, MS_BIND);
  }
  try_sysctl("kernel/modprobe", kModuleLoader);
  add_on_demand_devices();
}

bool has_module_disk() { return path_exists(kModuleDevice); }

Path mount_module_disk() {
  Path folder = kModuleMount;
  if (path_exists(folder / "modules.dep")) return folder;
  make_directories(folder);
  const Path device = std::filesystem::read_symlink(kModuleDevice);
  // EBUSY means that another loader has just mounted it.
  if (::mount(device.c_str(), kModuleMount, "ext4", kDataOnly | MS_RDONLY, "noload") != 0 && errno != EBUSY)
    fail_errno("mounting the kernel's modules");
  return folder;
}

int run_modprobe(std::vector<std::string> arguments) {
  const bool quiet = std::erase(arguments, "-q") > 0;
  std::erase(arguments, "--");
  try {
    if (arguments.empty() || arguments[0].starts_with('-'))
      fail(ErrorCode::kUsage, "usage: {} [-q] NAME [PARAMETER=VALUE...]", kModuleLoader);
    load_module(arguments[0], join({arguments.begin() + 1, arguments.end()}, " "));
    return 0;
  } catch (const std::exception& error) {
    if (!quiet) ::dprintf(STDERR_FILENO, "modprobe: %s\n", error.what());
    return 1;
  }
}

}  // namespace aenv::guest
