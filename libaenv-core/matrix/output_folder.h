#pragma once

#include <optional>

#include "base/lock.h"
#include "matrix/cells.h"

namespace aenv::matrix {

// Where a run leaves each cell's logs and collected files.
class OutputFolder {
 public:
  // Opens a folder that the user chose. It is not locked, so several runs, such as shards, may share it.
  static OutputFolder at(Path path);
  // Opens the first of "aenv-results", "aenv-results-2" and so on that no other run has locked. It locks that
  // folder, so that two simultaneous runs do not overwrite each other's logs.
  static OutputFolder usual();

  [[nodiscard]] const Path& path() const { return path_; }
  // Removes the logs and files that an earlier run left for this cell.
  void clear(const Cell& cell) const;
  // Makes the cell's folder, and returns the path for an attempt's log. The log of the attempt before is kept
  // under another name.
  [[nodiscard]] Path new_log(const Cell& cell, uint32_t attempt) const;
  // A repeated cell has a folder for each run, within the folder of the cell.
  [[nodiscard]] Path folder_of(const Cell& cell) const;
  [[nodiscard]] Path files_of(const Cell& cell) const { return folder_of(cell) / "files"; }

 private:
  OutputFolder(Path path, std::optional<FileLock> lock) : path_(std::move(path)), lock_(std::move(lock)) {}
  [[nodiscard]] Path folder_of_all_runs(const Cell& cell) const;

  Path path_;
  std::optional<FileLock> lock_;
};

}  // namespace aenv::matrix
