#include "cluster/index.h"

#include <set>

#include "cluster/garbage.h"
#include "cluster/used_names.h"

namespace aenv::cluster {
namespace {

std::string record_name_key(std::string_view name) { return fmt::format("{}{}", kNamesPrefix, name); }
std::string record_key(std::string_view digits) { return fmt::format("{}{}", kRecordsPrefix, digits); }

std::optional<store::RecordId> id_in(const KeyValue& pair) {
  return Digest::from_hex(std::string_view(pair.key).substr(kRecordsPrefix.size()));
}

}  // namespace

static void serialize(Codec& codec, Published& published) {
  codec.required("record", published.record);
  codec.required("manifest", published.manifest);
  codec.required("build", published.build_id);
}

Published Published::decode(const KeyValue& pair) {
  auto published = from_json_text<Published>(pair.value, "etcd's key " + pair.key);
  published.revision = pair.modified;
  return published;
}

std::optional<store::RecordId> Index::find_name(const std::string& name) {
  const auto pair = etcd_.get(record_name_key(name));
  return pair ? Digest::from_hex(pair->value) : std::nullopt;
}

std::optional<Published> Index::find(const store::RecordId& id) {
  const auto pair = etcd_.get(record_key(id.hex()));
  return pair ? std::optional(Published::decode(*pair)) : std::nullopt;
}

std::vector<store::RecordId> Index::find_prefix(const std::string& digits) {
  constexpr size_t kMax = 8;
  std::vector<store::RecordId> ids;
  for (const KeyValue& pair : etcd_.list(record_key(digits), kMax).pairs) {
    if (const auto id = id_in(pair)) ids.push_back(*id);
  }
  if (!ids.empty() && was_a_name(etcd_, digits)) ids.clear();
  return ids;
}

store::NamesByRecord Index::names() {
  store::NamesByRecord names;
  for (const KeyValue& pair : etcd_.list(record_name_key("")).pairs) {
    if (const auto id = Digest::from_hex(pair.value))
      names[*id].push_back(pair.key.substr(kNamesPrefix.size()));
  }
  return names;
}

std::vector<store::Entry> Index::entries() {
  std::vector<store::Entry> entries;
  for (const KeyValue& pair : etcd_.list(record_key("")).pairs) {
    if (const auto id = id_in(pair)) entries.push_back({*id, Published::decode(pair).record});
  }
  std::ranges::sort(entries, {}, [](const store::Entry& entry) -> const std::string& {
    return entry.record.origin.created;
  });
  return entries;
}

bool Index::add(const store::RecordId& id, Published published, const std::vector<std::string>& names,
                std::optional<Revision> garbage_entry) {
  published.record.oci_config.clear();
  published.record.origin.blobs.clear();
  Transaction transaction;
  transaction.put(record_key(id.hex()), to_json_text(published));
  for (const std::string& name : std::set(names.begin(), names.end()))
    transaction.put(record_name_key(name), id.hex());
  if (garbage_entry) transaction.expect(garbage_key(ClusterRepository::tag_of(id)), *garbage_entry);
  return etcd_.commit(transaction.expect(record_key(id.hex()), published.revision));
}

void Index::remove_name(const std::string& name, const store::RecordId& id) {
  while (const auto pair = etcd_.get(record_name_key(name))) {
    if (pair->value != id.hex()) return;
    Transaction transaction;
    note_name_used(transaction, name);
    etcd_.commit(transaction.expect(pair->key, pair->modified).remove(pair->key));
  }
}

// Naming a record rewrites its key, so the transaction fails if the record is named after our check.
bool Index::remove(const store::RecordId& id) {
  while (const auto pair = etcd_.get(record_key(id.hex()))) {
    if (names().contains(id)) return false;
    etcd_.commit(Transaction()
                     .expect(pair->key, pair->modified)
                     .remove(pair->key)
                     .put(garbage_key(ClusterRepository::tag_of(id)), ""));
  }
  return true;
}

}  // namespace aenv::cluster
