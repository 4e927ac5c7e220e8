#include "image/kernel/import.h"

#include "base/random.h"
#include "base/sha256.h"
#include "image/kernel/binaries.h"
#include "image/kernel/layout.h"
#include "image/kernel/module_disk.h"
#include "image/kernel/verification.h"
#include "storage/store/catalog.h"
#include "storage/store/used_names.h"
#include "storage/store/workspace.h"

namespace aenv::kernel {
namespace {

// Returns the kernel's ID.
Digest write_files(const Parts& parts, const Path& folder) {
  make_directories(folder / layout::kModules);
  layout::KernelRecord record{.version = parts.version};
  write_file_atomically(folder / layout::kImage, parts.vmlinux);
  std::string listing = layout::listing_line(layout::kImage, sha256(parts.vmlinux));
  for (const Module& module : parts.modules) {
    write_file_atomically(layout::module(folder, module.name), module.elf);
    record.modules.push_back(module.name);
    listing += layout::listing_line(module.name, sha256(module.elf));
  }
  if (!parts.module_files.empty()) {
    const ModuleDisk disk = write_module_disk(parts.module_files, folder / layout::kModuleDisk);
    record.module_disk = {disk.digest, disk.size_bytes, disk.disk_size_bytes};
    listing += layout::listing_line(layout::kModuleDisk, disk.digest);
  }
  record.id = sha256(listing);
  write_file_atomically(folder / layout::kRecord, to_json_text(record, 2) + "\n");
  return record.id;
}

}  // namespace

Digest import(const store::Store& store, const Parts& parts, const std::optional<std::string>& name) {
  const store::Workspace workspace(store);
  const Path draft = workspace.folder() / "kernel";
  const Digest id = write_files(parts, draft);
  const Path folder = layout::kernels(store) / id.hex();
  if (::rename(draft.c_str(), folder.c_str()) != 0) {
    if (errno != ENOTEMPTY && errno != EEXIST) fail_errno("creating {}", folder.native());
    // The kernel is already in the store. Rewrite its files in place, which repairs any damage. Swapping in
    // the draft is not an option, because not every filesystem can exchange two folders.
    write_files(parts, folder);
  }
  make_directories(layout::names(store));
  sync_path(layout::kernels(store));

  const std::string pointer = id.to_string() + "\n";
  if (name) store::note_name_used(store, *name);
  if (name) write_file_atomically(layout::names(store) / store::name_to_file_name(*name), pointer);
  write_file_atomically(layout::default_pointer(store), pointer);
  return id;
}

Digest write_folder(const Parts& parts, const Path& folder) {
  if (path_exists(folder)) fail(ErrorCode::kUsage, "{} already exists", folder.native());
  const Path draft =
      (folder.has_filename() ? folder : folder.parent_path()).parent_path() / (".tmp-" + random_hex(16));
  const ScopeExit clean_up([&] { remove_tree(draft); });
  const Digest id = write_files(parts, draft);
  rename_path(draft, folder);
  return id;
}

std::vector<std::pair<Path, std::string>> find_damage(const store::Store& store) {
  std::vector<std::pair<Path, std::string>> damage;
  for (const std::string& entry : list_directory(layout::kernels(store))) {
    if (!Digest::from_hex(entry)) continue;
    const Path folder = layout::kernels(store) / entry;
    try {
      verify(folder);
    } catch (const Error& error) {
      damage.emplace_back(folder, error.what());
      ::unlink(layout::verified_note(store, folder).c_str());
    }
  }
  std::vector<Path> pointers{layout::default_pointer(store)};
  for (const std::string& name : list_directory(layout::names(store)))
    pointers.push_back(layout::names(store) / name);
  for (const Path& pointer : pointers) {
    try {
      const auto id = read_pointer(pointer);
      if (id && !path_exists(layout::kernels(store) / id->hex()))
        fail(ErrorCode::kDamaged, "{} means kernel {}, which is missing", pointer.native(), id->short_hex());
    } catch (const Error& error) {
      damage.emplace_back(pointer, fmt::format("{}; delete that file", error.what()));
    }
  }
  return damage;
}

}  // namespace aenv::kernel
