#pragma once

#include "vm/ops/start.h"

namespace aenv::server {

// What the first call of a build asks for.
struct TemplateRequest {
  std::string template_id;
  std::vector<std::string> names;  // in the store
  vm::Shape shape;
  uint64_t free_disk_bytes = 0;
};

// One build in the state directory, so that a server which has restarted can still tell how it went.
class BuildFolder {
 public:
  static BuildFolder create(const store::Store& store, const TemplateRequest& request);
  // A missing build is kNotFound.
  static BuildFolder open(const store::Store& store, const std::string& template_id, const std::string& id);

  [[nodiscard]] std::string id() const { return path_.filename(); }
  [[nodiscard]] TemplateRequest request() const;

  // The build runs for as long as the lock is held. Beginning it a second time is kConflict.
  [[nodiscard]] FileLock begin() const;
  // Past some megabytes, only errors are kept.
  void log(std::string_view level, std::string_view step, std::string_view message) const;
  void note_success() const;
  void note_failure(std::string_view step, std::string_view message) const;

  // Returns the protocol's TemplateBuildInfo, with a page of the log from that entry on.
  [[nodiscard]] Json describe(size_t log_offset) const;

 private:
  explicit BuildFolder(Path path) : path_(std::move(path)) {}

  Path path_;
};

}  // namespace aenv::server
