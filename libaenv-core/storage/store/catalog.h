#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "storage/store/record.h"
#include "storage/store/store.h"

// Finding images and snapshots, and naming them.
namespace aenv::store {

struct Entry {
  RecordId id;
  Record record;
};

void serialize(Codec& codec, Entry& entry);

std::string record_file_name(const RecordId& id);
std::optional<Path> find_record_file(const Store& store, const RecordId& id);
std::optional<Record> find_record(const Store& store, const RecordId& id);
// The IDs of the records in images() or snapshots(), sorted.
std::vector<RecordId> list_ids(const Path& folder);
// The records in that folder, oldest first and without their bulky `oci_config`. A record that cannot be read
// is left out, and its error is added to `problems`.
std::vector<Entry> list_entries(const Path& folder, std::vector<std::string>& problems);

// Returns the ID that a REF refers to. A REF is a name, an ID, a unique prefix of an ID, or else a source
// that has been pulled. An ambiguous REF throws kUsage. A word that was once a name is never taken as a
// prefix of an ID.
std::optional<RecordId> try_resolve(const Store& store, std::string_view ref);
// Like try_resolve, but an unknown REF is kNotFound, and a record that does not match its ID is kDamaged. The
// record is marked as used.
Entry resolve(const Store& store, std::string_view ref);
Error no_such_ref(std::string_view ref);

// Sets a record's time of last use, which is its file's modification time, to now.
void mark_used(const Store& store, const RecordId& id);

// Throws kUsage for a word that cannot be a name, of a record or of a VM. Call this before the work whose
// result is to get the name, so that a bad name fails early.
void check_name(std::string_view name);
std::string name_to_file_name(std::string_view name);

// Durably points `name` to `id`. If the name has versions, its previous record becomes the newest of them.
void set_name(const Store& store, std::string_view name, const RecordId& id);
// Like set_name, but ignores versions.
void write_name(const Store& store, std::string_view name, const RecordId& id);
std::optional<RecordId> find_name(const Store& store, std::string_view name);
void remove_name(const Store& store, std::string_view name);
// Every record that has names, with its names sorted. A name that is damaged is left out, and its error added
// to `problems`.
using NamesByRecord = std::map<RecordId, std::vector<std::string>>;
NamesByRecord list_names(const Store& store, std::vector<std::string>* problems = nullptr);

// Notes that pulling `source` gave `id`, so that `source` then works as a REF. Unlike a name, this does not
// protect the record from garbage collection.
void remember_source(const Store& store, std::string_view source, const RecordId& id);

std::vector<Path> layer_paths(const Store& store, const LayerList& layers);

}  // namespace aenv::store
