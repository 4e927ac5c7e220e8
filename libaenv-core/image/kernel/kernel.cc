#include "image/kernel/kernel.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "base/id_prefix.h"
#include "base/process.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/text.h"
#include "image/kernel/layout.h"
#include "storage/store/used_names.h"
#include "storage/store/workspace.h"

namespace aenv::kernel {
namespace {

Kernel find_default(const store::Store& store) {
  if (const auto id = read_pointer(layout::default_pointer(store))) {
    return load(layout::kernels(store) / id->hex());
  }
  if (const auto bundled = find_companion("kernel")) return load(*bundled);
  fail(ErrorCode::kNotFound,
       "there is no guest kernel; run `aenv-vm kernel import /boot/vmlinuz-$(uname -r) /lib/modules/$(uname "
       "-r)`, or give that a kernel's packages");
}

bool matches_ref(const Listed& listed, std::string_view ref, bool may_be_id) {
  if (ref == listed.kernel.version || std::ranges::find(listed.names, ref) != listed.names.end()) return true;
  const std::string digits = to_lower(ref.starts_with("sha256:") ? ref.substr(7) : ref);
  return may_be_id && may_be_id_prefix(digits) && listed.kernel.id.hex().starts_with(digits);
}

template <typename Read>
void noting_damage(Listing& listing, std::string_view remedy, const Read& read) {
  try {
    read();
  } catch (const Error& error) {
    listing.problems.push_back(fmt::format("{}; {}", error.what(), remedy));
  }
}

}  // namespace

std::optional<Digest> read_pointer(const Path& path) {
  const auto text = read_file_if_exists(path);
  if (!text) return std::nullopt;
  return with_context(path.native(), [&] { return Digest::parse(trim(*text)); });
}

Kernel load(const Path& folder) {
  const Path path = folder / layout::kRecord;
  const auto record = from_json_text<layout::KernelRecord>(read_file(path), path.native());
  Kernel kernel{.id = record.id, .version = record.version, .image = folder / layout::kImage};
  for (const std::string& name : record.modules) kernel.modules.push_back(layout::module(folder, name));
  if (const auto& disk = record.module_disk)
    kernel.module_disk = {folder / layout::kModuleDisk, disk->digest, disk->size_bytes,
                          disk->disk_size_bytes};
  return kernel;
}

void publish_module_disk(store::Workspace& workspace, const ModuleDisk& disk) {
  if (workspace.lease_layer(disk.digest)) return;
  // The layer is a copy, which shares its blocks where the filesystem can. Through a hard link, damage to the
  // layer would also reach the kernel that it is repaired from, which may be the whole installation's.
  const store::NewLayer layer{workspace.folder() / random_hex(16), disk.digest};
  const UniqueFd source = open_file(disk.file, O_RDONLY);
  const UniqueFd copy = open_file(layer.file, O_WRONLY | O_CREAT | O_EXCL);
  if (::ioctl(copy.get(), FICLONE, source.get()) != 0) {
    std::vector<std::byte> buffer(kMiB);
    while (const size_t count = read_some(source.get(), buffer, disk.file.native()))
      write_all(copy.get(), {buffer.data(), count}, "the kernel's modules in the state directory");
  }
  if (sha256_file(layer.file) != disk.digest)
    fail(ErrorCode::kDamaged, "{} is damaged; import or install that kernel again", disk.file.native());
  workspace.publish_layers({&layer, 1});
  remove_tree(layer.file);
}

Listing list(const store::Store& store) {
  Listing listing;
  std::vector<Listed>& all = listing.kernels;
  const auto with_id = [&](const std::optional<Digest>& id) {
    return std::ranges::find_if(all, [&](const Listed& listed) { return listed.kernel.id == id; });
  };
  const auto target_of = [&](const Path& pointer) {
    std::optional<Digest> id;
    noting_damage(listing, "delete that file", [&] { id = read_pointer(pointer); });
    return id;
  };
  for (const std::string& entry : list_directory(layout::kernels(store))) {
    if (Digest::from_hex(entry))
      noting_damage(listing, "import that kernel again",
                    [&] { all.push_back({.kernel = load(layout::kernels(store) / entry)}); });
  }
  std::optional<Digest> default_id = target_of(layout::default_pointer(store));
  if (const auto folder = find_companion("kernel")) {
    const Kernel bundled = load(*folder);
    if (with_id(bundled.id) == all.end()) all.push_back({.kernel = bundled});
    with_id(bundled.id)->bundled = true;
    if (!path_exists(layout::default_pointer(store))) default_id = bundled.id;
  }
  if (const auto chosen = with_id(default_id); chosen != all.end()) chosen->is_default = true;
  for (const std::string& name : list_directory(layout::names(store))) {
    const auto named = with_id(target_of(layout::names(store) / name));
    if (named != all.end()) named->names.push_back(percent_decode(name));
  }
  return listing;
}

Kernel find(const store::Store& store, std::optional<std::string_view> ref) {
  if (!ref) return find_default(store);
  auto [matches, problems] = list(store);
  const bool may_be_id = ref->starts_with("sha256:") || store::stands_for_id(store, *ref);
  std::erase_if(matches, [&](const Listed& listed) { return !matches_ref(listed, *ref, may_be_id); });
  if (matches.empty() && !problems.empty())
    fail(ErrorCode::kDamaged, "there is no kernel '{}' that can be read: {}", *ref, problems.front());
  if (matches.empty())
    fail(ErrorCode::kNotFound, "there is no kernel '{}'; see `aenv-vm kernel ls`{}", *ref,
         id_prefix_hint(*ref));
  if (matches.size() == 1) return matches.front().kernel;
  std::vector<std::string> ids;
  ids.reserve(matches.size());
  for (const Listed& match : matches) ids.push_back(match.kernel.id.short_hex());
  fail(ErrorCode::kUsage, "kernel '{}' could mean {}", *ref, join(ids, " or "));
}

}  // namespace aenv::kernel
