#pragma once

#include "vm/ops/start.h"

namespace aenv::server {

// What the first call of a build asks for.
struct TemplateRequest {
  std::string template_id;
  std::vector<std::string> names;  // the names that the result will have in the store
  vm::Shape shape;
  uint64_t free_disk_bytes = 0;
};

// The folder in the state directory that records one build, so that the server can report the build's status
// even after a restart.
class BuildFolder {
 public:
  static BuildFolder create(const store::Store& store, const TemplateRequest& request);
  // A missing build is kNotFound.
  static BuildFolder open(const store::Store& store, const std::string& template_id, const std::string& id);

  [[nodiscard]] std::string id() const { return path_.filename(); }
  [[nodiscard]] TemplateRequest request() const;

  // Marks the build as started, and returns a lock. The lock keeps two requests from both starting the build,
  // and the build counts as running while it is held. Starting a build twice is kConflict.
  [[nodiscard]] FileLock begin() const;
  // Appends an entry to the build's log. Once the log has reached 4 MiB, only errors are added.
  void log(std::string_view level, std::string_view step, std::string_view message) const;
  void note_success() const;
  void note_failure(std::string_view step, std::string_view message) const;

  // Returns the protocol's TemplateBuildInfo, with one page of the log that starts at entry number
  // `log_offset`.
  [[nodiscard]] Json describe(size_t log_offset) const;

 private:
  explicit BuildFolder(Path path) : path_(std::move(path)) {}

  Path path_;
};

}  // namespace aenv::server
