#pragma once

#include "cluster/member.h"
#include "storage/store/catalog.h"

// The cluster's images and snapshots. Their layers are in the repository. etcd has their names, and enough of
// each record to list it and to choose a node for VMs that start from it.
namespace aenv::cluster {

struct Published {
  store::Record record;  // without its `oci_config` and its blobs
  Digest manifest;
  std::string build_id;
  Revision revision{};

  static Published decode(const KeyValue& pair);
};

constexpr std::string_view kIndexPrefix = "index/";
constexpr std::string_view kNamesPrefix = "index/names/";
constexpr std::string_view kRecordsPrefix = "index/records/";

class Index {
 public:
  // By default etcd takes at most 128 operations in a transaction.
  static constexpr size_t kMaxNamesAtOnce = 100;

  explicit Index(Etcd& etcd) : etcd_(etcd) {}

  std::optional<store::RecordId> find_name(const std::string& name);
  std::optional<Published> find(const store::RecordId& id);
  // The records whose IDs begin with these digits, or only a few of them if there are many.
  std::vector<store::RecordId> find_prefix(const std::string& digits);
  store::NamesByRecord names();
  // Returns all records, oldest first.
  std::vector<store::Entry> entries();

  // Adds a record to the index and gives it names. Returns false if the record has changed or gone since
  // `published.revision`, or if its tag's GarbageEntry has changed since the revision `garbage_entry`.
  bool add(const store::RecordId& id, Published published, const std::vector<std::string>& names,
           std::optional<Revision> garbage_entry);
  // Removes the name, unless it has moved to another record.
  void remove_name(const std::string& name, const store::RecordId& id);
  // Removes a record, and lists its tag as garbage. If the record has a name, this leaves it and returns
  // false.
  bool remove(const store::RecordId& id);

 private:
  Etcd& etcd_;
};

}  // namespace aenv::cluster
