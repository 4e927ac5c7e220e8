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

// Bytes that both files get from the same place in the same layer are not read.
Differences compare_files(FileSystem& old_filesystem, const Inode& old_file, FileSystem& new_filesystem,
                          const Inode& new_file);

struct Change {
  enum class Kind { kAdded, kDeleted, kModified };

  Kind kind;
  File file;  // the new one, unless deleted
  Differences differences;
};

// Reports every path at or under `path` that differs, by name. A path on neither side is kNotFound.
void compare_trees(FileSystem& old_filesystem, FileSystem& new_filesystem, std::string_view path,
                   bool compare_times, const std::function<void(const Change&)>& report);

}  // namespace aenv::inspect
