#pragma once

#include <map>
#include <optional>
#include <string>

#include "storage/store/record.h"
#include "storage/store/store.h"

// Versions are the records that a name pointed to before. Each version is a name itself, NAME~1 for the
// newest, so gc keeps it and every command accepts it. Each change is durable, and an interrupted change
// loses no version.
namespace aenv::store {

uint32_t parse_kept_versions(std::string_view text);
// As check_name, for a name that is to have versions.
void check_versioned_name(std::string_view name);
// The name of the version that the last rollback took out of service.
std::string undone_name(std::string_view name);

// Where names are kept: in a store, or for a whole cluster.
class NameTable {
 public:
  virtual ~NameTable() = default;
  virtual std::optional<RecordId> find(const std::string& name) = 0;
  // The names that begin with `prefix`, keyed by the rest of the name.
  virtual std::map<std::string, RecordId> find_all(const std::string& prefix) = 0;
  virtual bool has_record(const RecordId& id) = 0;
  virtual void set(const std::string& name, const RecordId& id) = 0;
  // Does nothing if there is no such name.
  virtual void remove(const std::string& name) = 0;
};

// Points `name` to `id`, and keeps `kept` earlier versions: by default as many as the name has now, and at
// least one. Returns whether the name moved.
bool publish_version(const Store& store, std::string_view name, const RecordId& id,
                     std::optional<uint32_t> kept);
bool publish_version(NameTable& names, const std::string& name, const RecordId& id,
                     std::optional<uint32_t> kept);

// For set_name. If `name` has versions and points to another record, this makes that record the newest
// version and points the name to `id`. Otherwise it does nothing, and returns false.
bool move_versioned_name(const Store& store, std::string_view name, const RecordId& id);

// Points `name` to its newest earlier version, and returns that version. If there is none, the error is
// kNotFound.
RecordId roll_back(const Store& store, std::string_view name, bool dry_run);

}  // namespace aenv::store
