#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/file.h"
#include "image/repo/transfer.h"

namespace aenv::image {

// The files of a folder or of a tar archive, by relative path. Thread-safe.
class FileSet {
 public:
  // An archive that is compressed, or cannot seek, is first copied to a nameless file in `scratch_folder`.
  // "-" is standard input.
  FileSet(const Path& path, const Path& scratch_folder);

  // The file descriptor in the result stays open for as long as this object lives.
  std::optional<repo::FileRange> find(const std::string& name);
  // Like `find`, but a missing file is kDamaged.
  repo::FileRange require(const std::string& name);
  std::string read(const std::string& name, uint64_t limit_bytes);

 private:
  void index_archive();

  Path folder_;  // empty for an archive
  UniqueFd archive_;
  // Guards the members below, since `find` adds each file of a folder as it first opens it, from any thread.
  std::mutex mutex_;
  std::map<std::string, repo::FileRange> files_;
  std::map<std::string, std::string> links_;
  std::vector<UniqueFd> opened_;
};

}  // namespace aenv::image
