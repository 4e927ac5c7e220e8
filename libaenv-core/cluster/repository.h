#pragma once

#include "image/repo/location.h"
#include "image/repo/repository.h"
#include "storage/store/workspace.h"
#include "vm/model/record.h"

namespace aenv::cluster {

// The repository that all nodes share. A failed push, pull or drop is kUpstreamFailed. Thread-safe.
class ClusterRepository {
 public:
  // `place` is as for aenv-push, without a name.
  ClusterRepository(const std::string& place, repo::NetworkOptions network);

  // The tags that nodes give in the repository.
  static std::string tag_of(const store::RecordId& id) { return "aenv-" + id.hex(); }
  static std::string tag_of(const vm::VmId& paused) { return "paused-" + paused.text(); }
  static std::string new_fork_tag();
  static std::string in_use_tag(const std::string& node, size_t number);
  // What such a tag stands for.
  static std::optional<store::RecordId> template_in(std::string_view tag);
  static std::optional<vm::VmId> paused_in(std::string_view tag);
  static bool is_only_for_nodes(std::string_view tag);

  [[nodiscard]] const repo::Location& location() const { return location_; }

  // Pushes a record, and returns the digest of its manifest.
  Digest push(const store::Store& store, const store::RecordId& id, const std::string& tag) const;
  // These leave the record's layers remote. The workspace leases the result.
  store::RecordId pull(store::Workspace& workspace, const Digest& manifest) const;
  std::optional<store::RecordId> pull_if_named(store::Workspace& workspace, const std::string& tag) const;
  // Removes a tag. Its blobs stay until the repository is pruned. A tag that is not there is no error.
  void drop(const std::string& tag) const;

  std::optional<std::string> manifest_named(const std::string& tag) const;
  // Unlike an empty answer from `manifest_named`, this rules out that the whole repository is missing.
  bool lacks(const std::string& tag) const;
  // Gives a manifest its tag again. A registry may have deleted it with the tag, so `copy` is used if it has
  // that digest.
  void restore(const std::string& tag, const Digest& manifest, const std::optional<std::string>& copy) const;
  // Makes the tag a manifest that only lists these blobs, whose sizes are in bytes. False if some are
  // missing, and have been left out.
  bool tag_blobs(const std::string& tag, const std::map<Digest, uint64_t>& blobs) const;
  // Returns the bytes that it has freed. A registry is left to its own collection.
  uint64_t prune() const;

 private:
  repo::NetworkOptions network_;
  repo::Location location_;
};

}  // namespace aenv::cluster
