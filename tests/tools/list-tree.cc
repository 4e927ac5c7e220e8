// Usage: list-tree DIRECTORY|EXT4-IMAGE
//
// Prints every file with all its attributes, in the same form for both, so that diff can compare them. It
// shares no code with the converter.

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <map>

#include "base/error.h"
#include "base/sha256.h"
#include "base/text.h"
#include "image/ext4/libext2fs.h"

namespace aenv {
namespace {

struct File {
  struct stat status {};
  std::string content;  // a digest, or a link's target
  std::map<std::string, std::string> xattrs;
};
using Tree = std::map<std::string, File>;

void check(long code, const std::string& path) {
  if (code != 0) fail(ErrorCode::kFailed, "{}: error {}", path, code);
}

void read_host(const Path& at, const std::string& path, Tree& tree) {
  File& file = tree[path];
  check(::lstat(at.c_str(), &file.status), path);
  std::string names(64 * kKiB, '\0');
  names.resize(std::max<ssize_t>(0, ::llistxattr(at.c_str(), names.data(), names.size())));
  for (const std::string_view name : split(names, '\0')) {
    if (name.empty() || name == "security.selinux") continue;
    std::string value(64 * kKiB, '\0');
    value.resize(::lgetxattr(at.c_str(), name.data(), value.data(), value.size()));
    file.xattrs[std::string(name)] = value;
  }
  if (S_ISREG(file.status.st_mode)) file.content = sha256_file(at).hex();
  if (S_ISLNK(file.status.st_mode)) file.content = std::filesystem::read_symlink(at);
  if (!S_ISDIR(file.status.st_mode)) return;
  for (const auto& child : std::filesystem::directory_iterator(at)) {
    read_host(child, path + "/" + child.path().filename().native(), tree);
  }
}

std::string read_content(ext2_filsys fs, ext2_ino_t number, bool as_digest) {
  ext2_file_t file = nullptr;
  check(ext2fs_file_open(fs, number, 0, &file), "opening");
  static std::string buffer(kMiB, '\0');
  Sha256 hash;
  std::string text;
  for (unsigned count = 1; count > 0;) {
    check(ext2fs_file_read(file, buffer.data(), kMiB, &count), "reading");
    hash.update(as_bytes(buffer).first(count));
    if (!as_digest) text.append(buffer, 0, count);
  }
  ext2fs_file_close(file);
  return as_digest ? hash.finish().hex() : text;
}

void read_ext4(ext2_filsys fs, ext2_ino_t number, const std::string& path, Tree& tree) {
  File& file = tree[path];
  ext2_inode_large inode{};
  auto* base = reinterpret_cast<ext2_inode*>(&inode);
  check(ext2fs_read_inode_full(fs, number, base, sizeof inode), path);
  file.status.st_ino = number;
  file.status.st_mode = inode.i_mode;
  file.status.st_nlink = inode.i_links_count;
  file.status.st_uid = inode_uid(inode);
  file.status.st_gid = inode_gid(inode);
  file.status.st_size = static_cast<off_t>(EXT2_I_SIZE(base));
  file.status.st_mtim = {static_cast<int32_t>(inode.i_mtime) + (int64_t{inode.i_mtime_extra & 3} << 32),
                         inode.i_mtime_extra >> 2};
  const uint32_t device = inode.i_block[0] != 0 ? inode.i_block[0] : inode.i_block[1];
  file.status.st_rdev = makedev(device >> 8 & 0xfff, (device & 0xff) | (device >> 12 & 0xfff00));

  ext2_xattr_handle* xattrs = nullptr;
  check(ext2fs_xattrs_open(fs, number, &xattrs), path);
  check(ext2fs_xattrs_read(xattrs), path);
  const auto note_xattr = [](char* name, char*, size_t, void* into) {
    static_cast<File*>(into)->xattrs[name];
    return 0;
  };
  check(ext2fs_xattrs_iterate(xattrs, note_xattr, &file), path);
  // Unlike iterating, this gives an ACL in the form that programs see.
  for (auto& [name, value] : file.xattrs) {
    void* data = nullptr;
    size_t size = 0;
    check(ext2fs_xattr_get(xattrs, name.c_str(), &data, &size), path);
    value.assign(static_cast<char*>(data), size);
    std::free(data);
  }
  ext2fs_xattrs_close(&xattrs);

  if (ext2fs_is_fast_symlink(base) != 0) {
    file.content.assign(reinterpret_cast<char*>(inode.i_block), inode.i_size);
  } else if (S_ISREG(inode.i_mode) || S_ISLNK(inode.i_mode)) {
    file.content = read_content(fs, number, S_ISREG(inode.i_mode));
  }
  if (!S_ISDIR(inode.i_mode)) return;
  using Children = std::map<std::string, ext2_ino_t>;
  Children children;
  const auto note_child = [](ext2_dir_entry* entry, int, int, char*, void* into) {
    static_cast<Children*>(into)->emplace(std::string(entry->name, ext2fs_dirent_name_len(entry)),
                                          entry->inode);
    return 0;
  };
  check(ext2fs_dir_iterate(fs, number, 0, nullptr, note_child, &children), path);
  for (const auto& [name, child] : children) {
    if (name != "." && name != "..") read_ext4(fs, child, fmt::format("{}/{}", path, name), tree);
  }
}

std::string escaped(std::string_view bytes) {
  return percent_encode(bytes, [](unsigned char byte) { return byte > ' ' && byte < 0x7f; });
}

void print(const Tree& tree) {
  std::map<ino_t, std::string> first_names;
  for (const auto& [path, file] : tree) {
    if (path == "./lost+found") continue;
    const struct stat& status = file.status;
    std::string line =
        fmt::format("{} mode={:o} owner={}:{} mtime={}.{}", escaped(path), status.st_mode, status.st_uid,
                    status.st_gid, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    if (!S_ISDIR(status.st_mode)) line += fmt::format(" size={} links={}", status.st_size, status.st_nlink);
    if (const auto first = first_names.emplace(status.st_ino, path); !first.second) {
      line += " same-as=" + escaped(first.first->second);
    }
    if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
      line += fmt::format(" device={}:{}", major(status.st_rdev), minor(status.st_rdev));
    }
    if (!file.content.empty()) line += " content=" + escaped(file.content);
    for (const auto& [name, value] : file.xattrs) line += fmt::format(" xattr.{}={}", name, escaped(value));
    std::puts(line.c_str());
  }
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  aenv::Tree tree;
  if (std::filesystem::is_directory(argv[1])) {
    aenv::read_host(argv[1], ".", tree);
  } else {
    ext2_filsys fs = nullptr;
    aenv::check(ext2fs_open(argv[1], EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &fs), argv[1]);
    aenv::read_ext4(fs, EXT2_ROOT_INO, ".", tree);
    ext2fs_free(fs);
  }
  aenv::print(tree);
}
