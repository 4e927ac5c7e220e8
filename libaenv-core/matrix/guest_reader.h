#pragma once

#include <variant>

#include "guest/protocol/session.h"
#include "matrix/path_pattern.h"

namespace aenv::matrix {

// Reads logs and files from a guest into memory, with a limit on each. Every byte advances `progress`.
class GuestReader {
 public:
  GuestReader(agent::Connector connector, Progress& progress, Deadline deadline = Deadline::never())
      : connector_(std::move(connector)), progress_(progress), deadline_(deadline) {}

  // Returns what the guest still has of a command's output.
  std::string read_log(agent::CommandId command);
  // Runs a program as root, and returns its stdout.
  std::string run(std::vector<std::string> argv);
  // These throw kNotFound if nothing is at the path, which must be absolute.
  std::string read_file(const Path& path, uint64_t limit_bytes);
  bool is_folder(const Path& path);
  // Returns the paths under `folder` that match, relative to it and in order. None has ".." or is absolute.
  // What is in a folder that matches is left out, unless `only_files` leaves out the folders instead.
  std::vector<Path> find(const Path& folder, const PathPattern& pattern, bool only_files);

 private:
  std::string read_output(std::variant<agent::Run, agent::Attach> request, uint64_t limit_bytes);
  std::string run_file_job(const char* job, const Path& path, uint32_t depth, uint64_t limit_bytes);

  agent::Connector connector_;
  Progress& progress_;
  Deadline deadline_;
};

}  // namespace aenv::matrix
