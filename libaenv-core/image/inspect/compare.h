#pragma once

#include "image/inspect/tree.h"

namespace aenv::inspect {

// How one file differs from another. If their types differ, nothing else is compared.
struct Differences {
  bool type = false;
  bool content = false;  // a file's bytes, a link's target or a device's numbers
  bool mode = false;
  bool owner = false;
  bool attributes = false;
  bool time = false;

  [[nodiscard]] bool any() const { return type || content || mode || owner || attributes || time; }
};

// Compares two files. Their content is not read if both get all of it from the same places in the same
// layers.
Differences compare_files(FileSystem& old_filesystem, const Inode& old_file, FileSystem& new_filesystem,
                          const Inode& new_file);

struct Change {
  enum class Kind { kAdded, kDeleted, kModified };

  Kind kind;
  File file;  // the new file, or for kDeleted the old one
  Differences differences;
};

// Reports every path at or under `path` that differs, in order of name. Throws kNotFound if neither
// filesystem has `path`.
void compare_trees(FileSystem& old_filesystem, FileSystem& new_filesystem, std::string_view path,
                   bool compare_times, const std::function<void(const Change&)>& report);

}  // namespace aenv::inspect
