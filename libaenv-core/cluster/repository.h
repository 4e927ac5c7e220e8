#pragma once

#include "image/repo/location.h"
#include "image/repo/repository.h"
#include "storage/store/workspace.h"
#include "vm/model/record.h"

namespace aenv::cluster {

// The repository that all nodes share. A failed push, pull or drop throws kUpstreamFailed. Thread-safe.
class ClusterRepository {
 public:
  // `place` is written like the destination of aenv-push, but without an image's name.
  ClusterRepository(const std::string& place, repo::NetworkOptions network);

  // Lets the repository take records that may hold secrets, which it otherwise refuses. Call it before any
  // other thread uses the repository.
  void allow_secrets() { allows_secrets_ = true; }
  // Returns why a VM cannot go to another node by way of this repository, if it cannot.
  [[nodiscard]] std::optional<std::string> why_cannot_leave(const vm::VmRecord& vm) const;
  // Throws kDenied for a record that `push` would refuse for its secrets.
  void check_secrets(const store::Entry& entry) const;

  // The tags that nodes make in the repository.
  static std::string tag_of(const store::RecordId& id) { return "aenv-" + id.hex(); }
  static std::string tag_of(const vm::VmId& paused) { return "paused-" + paused.text(); }
  static std::string new_fork_tag();
  static std::string in_use_tag(const std::string& node, size_t number);
  // These tell from a tag what it stands for. The tags that are only for nodes are the fork and in-use tags.
  static std::optional<store::RecordId> template_in(std::string_view tag);
  static std::optional<vm::VmId> paused_in(std::string_view tag);
  static bool is_only_for_nodes(std::string_view tag);

  [[nodiscard]] const repo::Location& location() const { return location_; }

  // Pushes a record, and returns the digest of its manifest.
  Digest push(const store::Store& store, const store::RecordId& id, const std::string& tag) const;
  // Both pulls leave the record's layers remote. The workspace leases the pulled record.
  store::RecordId pull(store::Workspace& workspace, const Digest& manifest) const;
  std::optional<store::RecordId> pull_if_named(store::Workspace& workspace, const std::string& tag) const;
  // Removes a tag. Its blobs stay until the repository is pruned. A tag that is not there is no error.
  void drop(const std::string& tag) const;

  std::optional<std::string> manifest_named(const std::string& tag) const;
  // Whether the repository exists and lacks the tag. In contrast, `manifest_named` also returns nothing if
  // the whole repository is missing.
  bool lacks(const std::string& tag) const;
  // Gives a manifest its tag again. A registry may have deleted the manifest along with the tag, so the text
  // in `copy` is uploaded if it has the manifest's digest.
  void restore(const std::string& tag, const Digest& manifest, const std::optional<std::string>& copy) const;
  // Points the tag at a manifest that only lists these blobs, whose sizes are in bytes. Blobs that the
  // repository lacks are left out, and the result is then false.
  bool tag_blobs(const std::string& tag, const std::map<Digest, uint64_t>& blobs) const;
  // Deletes the blobs that no tag needs, and returns the number of bytes freed. This does nothing for a
  // registry, which has its own garbage collection.
  uint64_t prune() const;

 private:
  repo::NetworkOptions network_;
  repo::Location location_;
  bool allows_secrets_ = false;
};

}  // namespace aenv::cluster
