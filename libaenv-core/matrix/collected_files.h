#pragma once

#include <stop_token>

#include "base/disk_reserve.h"
#include "base/file.h"
#include "base/secret_mask.h"

// The host's side of --collect. Names and links in a folder of collected files come from a guest.
namespace aenv::matrix {

// Returns the name that the copy of `path` gets in a cell's folder of collected files.
std::string collected_name(const Path& path);

// Makes the folders of `relative` under `folder`, without following any link. Returns false if one of them is
// not a folder, or if something is already at `relative` itself.
bool make_room(const Path& folder, const Path& relative);

// Gives the owner full access to every folder in a tree. Collected folders keep the modes that they had in
// the guest, which may forbid removing their contents.
void make_removable(const Path& path);

// Masks the secrets in the contents and names of a tree's files, and in the targets of its links. A file that
// has none is left as it is.
void mask_tree(const Path& path, const SecretMask& mask, const DiskReserve& reserve = {},
               const std::stop_token& stop = {});

// A private temporary folder, where files wait until their secrets have been masked.
class StagingFolder {
 public:
  StagingFolder();
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder();

  [[nodiscard]] Path files() const { return path_ / "files"; }
  void move_files_to(const Path& folder) const;

 private:
  Path path_;
};

}  // namespace aenv::matrix
