#pragma once

// Paths in a FileSystem. They start at its root, and no link leads out of it.

#include <functional>

#include "base/progress.h"
#include "image/inspect/filesystem.h"

namespace aenv::inspect {

struct File {
  std::string path;  // absolute, with no link, "." or ".." on the way
  Inode inode;

  [[nodiscard]] bool is_directory() const { return inode.type == FileType::kDirectory; }
};

enum class Follow {
  kNoLinks,
  kInnerLinks,  // all but the last component, unless a slash comes after it
  kAllLinks,
};

std::optional<File> try_find(FileSystem& filesystem, std::string_view path, Follow follow);
// Like try_find, but a missing file is kNotFound.
File find(FileSystem& filesystem, std::string_view path, Follow follow);

std::string child_path(const std::string& directory, std::string_view name);
File open_entry(FileSystem& filesystem, const File& directory, const DirectoryEntry& entry);

// Called for each file that is damaged. The walk goes on without it and whatever is under it.
using OnDamage = std::function<void(const std::string& path, InodeNumber number, const Error& error)>;

// Visits `top` and everything under it in order of name, each directory before its contents. The file's path
// is added to any error. Damage is passed to `on_damage` if that is given, and is otherwise thrown.
void walk(FileSystem& filesystem, const File& top, const std::function<void(const File&)>& visit,
          const OnDamage& on_damage = {});
// Walks the whole filesystem, from its root.
void walk(FileSystem& filesystem, const std::function<void(const File&)>& visit, const OnDamage& on_damage);

// What `ls` would show: a directory's contents, to any depth if `recursive`, or else the file itself.
std::vector<File> list(FileSystem& filesystem, const File& top, bool recursive);

}  // namespace aenv::inspect
