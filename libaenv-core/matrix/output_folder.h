#pragma once

#include <optional>

#include "base/lock.h"
#include "matrix/cells.h"

namespace aenv::matrix {

// Where a run leaves each cell's logs and collected files.
class OutputFolder {
 public:
  // A folder that the user chose. It is not locked, so several runs, such as shards, may share it.
  static OutputFolder at(Path path);
  // "aenv-results", or while other runs are using that, "aenv-results-2" and so on.
  static OutputFolder usual();

  // Removes what an earlier run left of this cell.
  void clear(const Cell& cell) const;
  // Makes the cell's folder, and returns the path for an attempt's log. The log of the attempt before is kept
  // under another name.
  [[nodiscard]] Path new_log(const Cell& cell, uint32_t attempt) const;
  [[nodiscard]] Path files_of(const Cell& cell) const { return folder_of(cell) / "files"; }

 private:
  OutputFolder(Path path, std::optional<FileLock> lock) : path_(std::move(path)), lock_(std::move(lock)) {}
  [[nodiscard]] Path folder_of(const Cell& cell) const;

  Path path_;
  std::optional<FileLock> lock_;
};

}  // namespace aenv::matrix
