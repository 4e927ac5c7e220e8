#include "image/kernel/module_disk.h"

#include "base/sha256.h"
#include "base/text.h"
#include "image/ext4/file_tree.h"

namespace aenv::kernel {
namespace {

// Blocks that stay empty take no room in the layer, so the size can be generous. It leaves room for the
// journal, and gives each file and folder an inode.
uint64_t disk_size_for(const ModuleFiles& files) {
  uint64_t bytes = 0;
  for (const auto& [path, content] : files) bytes += content.size() + 32 * kKiB;
  return round_up(bytes + bytes / 4 + image::kMinDiskBytes, 64 * kMiB);
}

void fill_with(const ModuleFiles& files, image::LayerDevice& device) {
  image::Ext4Inodes inodes(device);
  image::FileTree tree(inodes);
  tree.remove(image::FileTree::kRoot, "lost+found");
  for (const auto& [path, content] : files) {
    const std::vector<std::string_view> names = split(path, '/');
    const image::InodeNumber folder = tree.make_directories(std::span(names).first(names.size() - 1));
    std::optional<image::FilePiece> piece;
    if (!content.empty()) piece = {0, as_bytes(content)};
    const image::InodeNumber file = inodes.create_file({.mode = S_IFREG | 0644}, content.size(),
                                                       [&] { return std::exchange(piece, {}); });
    tree.put_new_inode(folder, names.back(), {file, EXT2_FT_REG_FILE});
  }
  tree.write_directories();
  inodes.finish();
}

}  // namespace

ModuleDisk write_module_disk(const ModuleFiles& files, const Path& path) {
  Sha256 contents;
  for (const auto& [name, content] : files) contents.update(as_bytes(name + sha256(content).hex()));
  const uint64_t disk_size_bytes = disk_size_for(files);
  AtomicFile file(path);
  layer::LayerWriter writer(file.fd(), path.native(),
                            {.virtual_size_bytes = disk_size_bytes,
                             .uuid = layer::Uuid::parse(contents.finish().hex().substr(0, 32))});
  const layer::Stack nothing;
  image::LayerDevice device(nothing, writer, path.parent_path());
  image::format_ext4(device, disk_size_bytes);
  fill_with(files, device);
  device.finish();
  writer.seal();
  file.commit();
  return {.file = path,
          .digest = sha256_file(path),
          .size_bytes = size_of(path),
          .disk_size_bytes = disk_size_bytes};
}

}  // namespace aenv::kernel
