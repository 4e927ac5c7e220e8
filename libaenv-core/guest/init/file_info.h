#pragma once

#include <map>

#include "base/file.h"
#include "guest/init/file_jobs.h"

namespace aenv::guest {

// Describes files on stdout.
class FileReporter {
 public:
  // Reads the names of users and groups.
  FileReporter();

  // Describes a file, without following a link. Returns nullopt if there is nothing at `path`.
  [[nodiscard]] std::optional<FileInfo> find(const Path& path) const;
  void report(const Path& path) const;
  static void report(const FileInfo& info);

 private:
  std::map<uint64_t, std::string> users_;
  std::map<uint64_t, std::string> groups_;
};

// Stores a client's own "KEY=VALUE" pairs as extended attributes, in place of all such pairs that the file
// had.
void set_attributes(int file, const std::vector<std::string>& attributes);

// Reports changes in a folder until the process is killed.
[[noreturn]] void watch_folder(const Path& folder, bool recursive, const FileReporter& reporter);

Usage measure_usage();

}  // namespace aenv::guest
