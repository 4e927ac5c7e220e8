#include "image/kernel/gather.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/arch.h"
#include "base/error.h"
#include "base/module_names.h"
#include "base/parallel.h"
#include "base/text.h"
#include "image/kernel/archive_reader.h"
#include "image/kernel/binaries.h"

namespace aenv::kernel {
namespace {

struct GuestDriver {
  std::string_view module;
  // Text whose presence in vmlinux shows that the driver is built in. It is set only for drivers that a guest
  // cannot boot without.
  std::string_view built_in_mark;
};

// crc32c_generic must be listed here. ext4 requests that algorithm by name at run time, so the module is not
// among ext4's declared dependencies.
constexpr std::array<GuestDriver, 8> kGuestDrivers{{
    {"virtio_mmio", "virtio-mmio"},
    {"virtio_blk", "virtio_blk"},
    {"virtio_console"},
    {"virtio_net"},
    {"virtio_balloon"},
    {"vmw_vsock_virtio_transport"},
    {"crc32c_generic"},
    {"ext4", "EXT4-fs"},
}};

// A file that may be a kernel or a module. A file in a folder is read only if it turns out to be needed. A
// file in a package is read at once, because an archive can only be read in order.
struct Candidate {
  Path path;
  std::optional<std::string> content;

  [[nodiscard]] std::string read() const { return content ? *content : read_file(path, kMaxFileBytes); }
};

struct Candidates {
  std::vector<Candidate> images;
  std::multimap<std::string, Candidate> modules;
  std::vector<Candidate> built_in_lists;
};

std::optional<std::string> module_name(const Path& path) {
  const Path file = path.extension() == ".ko" ? path.filename() : path.stem();
  if (file.extension() != ".ko") return std::nullopt;
  return canonical_name(file.stem().native());
}

// These files say what is built into the kernel.
bool is_built_in_list(const Path& path) {
  return path.filename() == "modules.builtin" || path.filename() == "modules.builtin.modinfo";
}

bool is_image_name(const Path& path) {
  const std::string name = path.filename();
  // Fedora keeps a unified kernel image and checksums under such names.
  if (name.ends_with(".efi") || name.ends_with(".hmac")) return false;
  return name == "vmlinuz" || name == "vmlinux" || name == arch::kBootImageName ||
         name.starts_with("vmlinuz-") || name.starts_with("vmlinux-");
}

void add(Candidates& found, Candidate file) {
  if (const auto name = module_name(file.path)) {
    found.modules.emplace(*name, std::move(file));
  } else if (is_image_name(file.path)) {
    found.images.push_back(std::move(file));
  } else if (is_built_in_list(file.path)) {
    found.built_in_lists.push_back(std::move(file));
  }
}

void search_tree(const Path& tree, Candidates& found) {
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(tree, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->is_symlink() && entry->is_regular_file()) add(found, {.path = entry->path()});
  }
  if (error) throw system_error(error.value(), "searching " + tree.native());
}

void search_archive(std::string_view archive, Candidates& found) {
  ArchiveReader files(archive, ArchiveReader::Format::kArchive);
  uint64_t held_bytes = 0;
  while (const auto path = files.next()) {
    if (!module_name(*path) && !is_image_name(*path) && !is_built_in_list(*path)) continue;
    std::string content = files.read();
    held_bytes += content.capacity();
    if (held_bytes > 2 * kMaxFileBytes) fail(ErrorCode::kDamaged, "it is too large for a kernel package");
    add(found, {.path = *path, .content = std::move(content)});
  }
}

void search_debian_package(std::string_view package, Candidates& found) {
  ArchiveReader members(package, ArchiveReader::Format::kArchive);
  while (const auto member = members.next()) {
    if (member->starts_with("data.tar")) search_archive(members.read(), found);
  }
}

void search(const Path& source, Candidates& found) {
  std::error_code ignored;  // read_file, below, reports any such error
  if (std::filesystem::is_directory(source, ignored)) return search_tree(source, found);
  std::string file = read_file(source, kMaxFileBytes);
  if (file.starts_with("!<arch>\n")) {
    with_context(source.native(), [&] { search_debian_package(file, found); });
  } else if (file.starts_with("\xed\xab\xee\xdb")) {
    with_context(source.native(), [&] { search_archive(file, found); });
  } else {
    found.images.push_back({.path = source, .content = std::move(file)});
  }
}

const Candidate& only_image(const Candidates& found) {
  if (found.images.empty()) {
    fail(ErrorCode::kDamaged,
         "it holds no vmlinuz or vmlinux; add the package that does, which is linux-image-VERSION, "
         "linux-binary-VERSION or kernel-core");
  }
  // Fedora has the same file in /boot and beside the modules.
  const Candidate& first = found.images.front();
  const auto is_same = [&](const Candidate& other) { return other.read() == first.read(); };
  if (std::all_of(found.images.begin() + 1, found.images.end(), is_same)) return first;
  std::vector<std::string> paths;
  paths.reserve(found.images.size());
  for (const Candidate& image : found.images) paths.push_back(image.path);
  std::ranges::sort(paths);
  fail(ErrorCode::kUsage, "it holds several kernels ({}); name one, and use --modules", join(paths, ", "));
}

// Adds modules to a kernel's parts, each once and after its dependencies.
class ModulePicker {
 public:
  ModulePicker(const Candidates& found, Parts& parts) : found_(found), parts_(parts) {}

  // Returns false if there is no such module for this kernel's version.
  bool pick(const std::string& name) {
    if (picked_.contains(name)) return true;
    for (auto [next, end] = found_.modules.equal_range(name); next != end; ++next) {
      const Candidate& file = next->second;
      std::string elf = with_context(file.path.native(), [&] { return decompress(file.read()); });
      const ModuleInfo info = with_context(file.path.native(), [&] { return describe_module(elf); });
      if (info.kernel_version != parts_.version) continue;
      picked_.insert(name);
      for (const std::string& dependency : info.dependencies) {
        if (pick(canonical_name(dependency))) continue;
        fail(ErrorCode::kDamaged, "the module {} needs {}, which is missing", name, dependency);
      }
      parts_.modules.push_back({name, std::move(elf)});
      return true;
    }
    return false;
  }

 private:
  const Candidates& found_;
  Parts& parts_;
  std::set<std::string> picked_;
};

// The part of a path that follows the folder named for the kernel's version, if there is such a folder.
std::optional<std::string> path_below(const std::string& version, const Path& path) {
  const std::string whole = "/" + path.lexically_normal().native();
  const size_t at = whole.rfind("/" + version + "/");
  return at == std::string::npos ? std::nullopt : std::optional(whole.substr(at + version.size() + 2));
}

// The indexes have no way to quote a path.
bool fits_an_index(std::string_view path) {
  return std::ranges::all_of(path,
                             [](char letter) { return letter > ' ' && letter <= '~' && letter != ':'; });
}

// Of two modules with one name, depmod prefers the one in updates/. Beyond that, the choice must not depend
// on the order in which they were found.
bool is_preferred(const std::string& path, const std::string& other) {
  return std::pair(!path.starts_with("updates/"), path) < std::pair(!other.starts_with("updates/"), other);
}

ModuleFiles collect_module_files(const Candidates& found, const std::string& version) {
  struct Examined {
    const std::string* name;
    const Candidate* file;
    std::string content;
    ModuleInfo info;
  };
  std::vector<Examined> all;
  for (const auto& [name, file] : found.modules) all.push_back({&name, &file});
  for_each_in_parallel(all.size(), count_cpus(), [&](size_t i, const std::stop_token&) {
    Examined& module = all[i];
    std::string content = module.file->read();
    module.info =
        with_context(module.file->path.native(), [&] { return describe_module(decompress(content)); });
    if (module.info.kernel_version == version) module.content = std::move(content);
  });

  ModuleFiles files;
  std::map<std::string, IndexedModule> modules;
  for (Examined& module : all) {
    const Path& source = module.file->path;
    const std::string path = path_below(version, source).value_or("kernel" / source.filename());
    if (module.content.empty() || !fits_an_index(path)) continue;
    IndexedModule& chosen = modules[*module.name];
    if (!chosen.path.empty() && !is_preferred(path, chosen.path)) continue;
    files.erase(chosen.path);
    chosen = {path, std::move(module.info)};
    files[path] = std::move(module.content);
  }
  if (modules.empty()) return {};
  for (const Candidate& list : found.built_in_lists) {
    if (path_below(version, list.path) == list.path.filename().native())
      files[list.path.filename()] = list.read();
  }
  add_module_indexes(modules, files);
  return files;
}

Parts assemble(const Candidates& found) {
  Parts parts{.vmlinux = extract_vmlinux(only_image(found).read())};
  parts.version = version_of(parts.vmlinux);
  ModulePicker picker(found, parts);
  for (const GuestDriver& driver : kGuestDrivers) {
    if (picker.pick(std::string(driver.module))) continue;
    if (parts.vmlinux.find(driver.built_in_mark) != std::string::npos) continue;
    fail(ErrorCode::kDamaged, "Linux {} has no {} driver built in; give its modules with --modules",
         parts.version, driver.module);
  }
  parts.module_files = collect_module_files(found, parts.version);
  return parts;
}

}  // namespace

Parts gather(const std::vector<Path>& sources, const std::optional<Path>& modules) {
  Candidates found;
  for (const Path& source : sources) search(source, found);
  if (modules) {
    Candidates more;
    search(*modules, more);
    found.modules.merge(more.modules);
    std::ranges::move(more.built_in_lists, std::back_inserter(found.built_in_lists));
  }
  return with_context(join({sources.begin(), sources.end()}, ", "), [&] { return assemble(found); });
}

}  // namespace aenv::kernel
