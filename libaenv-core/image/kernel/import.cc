#include "image/kernel/import.h"

#include "base/random.h"
#include "base/sha256.h"
#include "image/kernel/binaries.h"
#include "image/kernel/layout.h"
#include "image/kernel/verification.h"
#include "storage/store/catalog.h"
#include "storage/store/used_names.h"
#include "storage/store/workspace.h"

namespace aenv::kernel {
namespace {

Digest id_of(const Parts& parts) {
  std::string listing = layout::listing_line(layout::kImage, sha256(parts.vmlinux));
  for (const Module& module : parts.modules) {
    listing += layout::listing_line(module.name, sha256(module.elf));
  }
  return sha256(listing);
}

void write_files(const Parts& parts, const Digest& id, const Path& folder) {
  make_directories(folder / layout::kModules);
  layout::KernelRecord record{.id = id, .version = parts.version};
  for (const Module& module : parts.modules) {
    write_file_atomically(layout::module(folder, module.name), module.elf);
    record.modules.push_back(module.name);
  }
  write_file_atomically(folder / layout::kImage, parts.vmlinux);
  write_file_atomically(folder / layout::kRecord, to_json_text(record, 2) + "\n");
}

}  // namespace

Digest import(const store::Store& store, const Parts& parts, const std::optional<std::string>& name) {
  const Digest id = id_of(parts);
  const Path folder = layout::kernels(store) / id.hex();
  const store::Workspace workspace(store);
  const Path draft = workspace.folder() / "kernel";
  write_files(parts, id, draft);
  if (::rename(draft.c_str(), folder.c_str()) != 0) {
    if (errno != ENOTEMPTY && errno != EEXIST) fail_errno("creating {}", folder.native());
    // The kernel is already in the store. Rewrite its files in place, which repairs any damage. Swapping in
    // the draft is not an option, because not every filesystem can exchange two folders.
    write_files(parts, id, folder);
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
  const Digest id = id_of(parts);
  const Path draft =
      (folder.has_filename() ? folder : folder.parent_path()).parent_path() / (".tmp-" + random_hex(16));
  const ScopeExit clean_up([&] { remove_tree(draft); });
  write_files(parts, id, draft);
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
