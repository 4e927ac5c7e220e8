#pragma once

#include <memory>

#include "storage/store/removal.h"

namespace aenv::service {

// The images and snapshots that clients can name: the store's, or the whole cluster's. Thread-safe.
class Catalog {
 public:
  virtual ~Catalog() = default;

  virtual std::optional<store::RecordId> find_name(const std::string& name) = 0;
  // Finds a REF, as store::try_resolve does.
  virtual std::optional<store::RecordId> find(const std::string& ref) = 0;
  // Like `find`, but also returns the record, and marks it as used if it is in this host's store.
  virtual std::optional<store::Entry> look_up(const std::string& ref);
  virtual store::NamesByRecord names() = 0;
  // Returns a record for a caller that only describes it. The record's `oci_config` may be left out.
  virtual std::optional<store::Record> record(const store::RecordId& id) = 0;
  // Returns the images and then the snapshots, each oldest first. A record that cannot be read is left out,
  // and its error is added to `problems`.
  virtual std::vector<store::Entry> entries(bool with_images, std::vector<std::string>& problems) = 0;
  // Returns the UUID of the E2B build that made the record. If no such build made it, this returns a UUID
  // that is derived from the record's ID.
  virtual std::string build_id(const store::RecordId& id) = 0;

  // Returns a record for a caller that will use its layers. The record is then in this node's store, though
  // its layers may be remote.
  virtual store::Entry load(const store::RecordId& id) = 0;
  // Gives a record these names, if any. In a cluster this also uploads the record, so that it survives the
  // loss of this node. The record must be in the catalog already, or in this node's store.
  virtual void publish(const store::RecordId& id, const std::vector<std::string>& names) = 0;
  // As store::publish_version.
  virtual bool publish_version(const std::string& name, const store::RecordId& id,
                               std::optional<uint32_t> kept) = 0;
  // As VmService::plan_removals.
  virtual std::vector<std::optional<store::Removal>> plan_removals(const std::vector<std::string>& refs);
  // As store::apply_removals.
  virtual void remove(const std::vector<store::Removal>& removals) = 0;
};

std::unique_ptr<Catalog> catalog_of(const store::Store& store);

// The E2B API names builds by UUIDs. Call remember_build_id before the build's record is published.
void remember_build_id(const store::Store& store, const store::RecordId& id, const std::string& build_id);
std::optional<std::string> recall_build_id(const store::Store& store, const store::RecordId& id);

}  // namespace aenv::service
