#include "cluster/garbage.h"

#include "cluster/bindings.h"
#include "cluster/index.h"

namespace aenv::cluster {
namespace {

constexpr std::string_view kGarbagePrefix = "garbage/";
constexpr std::string_view kLastPausesPrefix = "last-pauses/";
constexpr std::chrono::minutes kPushAllowance{60};

GarbageEntry garbage_entry_in(const KeyValue& pair) {
  return pair.value.empty() ? GarbageEntry()
                            : from_json_text<GarbageEntry>(pair.value, "etcd's key " + pair.key);
}

void remove_if_unchanged(Etcd& etcd, const KeyValue& pair) {
  etcd.commit(Transaction().expect(pair.key, pair.modified).remove(pair.key));
}

}  // namespace

void serialize(Codec& codec, GarbageEntry& entry) {
  std::string not_before = entry.not_before == WallTime() ? "" : format_time(entry.not_before);
  codec.optional("not_before", not_before);
  codec.optional("readers", entry.readers);
  codec.optional("node", entry.node);
  if (codec.is_reading()) entry.not_before = parse_time(not_before).value_or(WallTime());
}

GarbageEntry GarbageEntry::for_push() { return {.not_before = wall_time() + kPushAllowance}; }

std::string garbage_key(const std::string& tag) { return fmt::format("{}{}", kGarbagePrefix, tag); }

std::string last_pause_key(const vm::VmId& id) { return fmt::format("{}{}", kLastPausesPrefix, id.text()); }

Revision Garbage::add(const std::string& tag, const GarbageEntry& entry) {
  const std::string value = to_json_text(entry);
  for (;;) {
    etcd_.commit(Transaction().put(garbage_key(tag), value));
    if (const auto pair = etcd_.get(garbage_key(tag))) return pair->modified;
  }
}

Garbage::Listed Garbage::add_for_push(const std::string& tag) {
  for (bool is_new = false;;) {
    const auto pair = etcd_.get(garbage_key(tag));
    if (pair && garbage_entry_in(*pair).not_before > wall_time() + kPushAllowance / 2)
      return {pair->modified, is_new};
    is_new = etcd_.commit(Transaction()
                              .expect(garbage_key(tag), pair ? pair->modified : Revision{})
                              .put(garbage_key(tag), to_json_text(GarbageEntry::for_push()))) &&
             !pair;
  }
}

void Garbage::remove_entry(const std::string& tag, Revision revision) {
  remove_if_unchanged(etcd_, {.key = garbage_key(tag), .modified = revision});
}

bool Garbage::is_needed(const std::string& tag, const GarbageEntry& entry) {
  Bindings bindings(etcd_);
  const auto exists = [&](const vm::VmId& id) { return bindings.find(id).has_value(); };
  if (const auto id = ClusterRepository::paused_in(tag)) return exists(*id) || etcd_.get(last_pause_key(*id));
  if (!entry.node) return std::ranges::any_of(entry.readers, exists);
  return etcd_.get(node_info_key(*entry.node)) ||
         std::ranges::any_of(bindings.holdings(*entry.node),
                             [](const auto& held) { return !held.second.gone && !held.second.stored; });
}

// Unlike a sandbox, a template can come back with the same ID, so another node may be publishing it just now.
// That node adds the record to the index only if the GarbageEntry is unchanged since before its push. We
// rewrite the entry after removing the tag. Either the node then sees the change and pushes again, or it has
// already added the record, which we find, and we put the tag back.
void Garbage::remove_template_tag(const KeyValue& pair, const store::RecordId& id) {
  const std::string tag = ClusterRepository::tag_of(id);
  Index index(etcd_);
  KeyValue entry = pair;
  std::optional<std::string> removed;
  if (!index.find(id)) {
    removed = repository_.manifest_named(tag);
    repository_.drop(tag);
    entry.modified = add(tag, {});
  }
  if (const auto published = index.find(id); published && !repository_.manifest_named(tag))
    repository_.restore(tag, published->manifest, removed);
  remove_if_unchanged(etcd_, entry);
}

void Garbage::remove_unless_needed(const KeyValue& pair) {
  const std::string tag = pair.key.substr(kGarbagePrefix.size());
  const GarbageEntry entry = garbage_entry_in(pair);
  if (const auto id = ClusterRepository::template_in(tag)) {
    if (entry.not_before <= wall_time() || Index(etcd_).find(*id)) remove_template_tag(pair, *id);
  } else if (entry.not_before <= wall_time() && !is_needed(tag, entry)) {
    repository_.drop(tag);
    remove_if_unchanged(etcd_, pair);
  }
}

void Garbage::try_remove(const std::string& tag, Progress& log) try {
  if (const auto pair = etcd_.get(garbage_key(tag))) remove_unless_needed(*pair);
} catch (const Error& error) {
  log.warn(fmt::format("removing {}, which will be tried again: {}", tag, error.what()));
}

void Garbage::sweep() {
  std::optional<Error> failure;
  for (const KeyValue& pair : etcd_.list(std::string(kGarbagePrefix)).pairs) {
    try {
      remove_unless_needed(pair);
    } catch (Error& error) {
      if (is_outage(error)) throw;
      error.add_context(pair.key);
      failure = error;
    }
  }
  // The last pause of a forgotten sandbox is kept until an operator removes its tag with `aenv-repo rm`.
  // Remove the keys whose tags have gone that way.
  for (const KeyValue& pair : etcd_.list(std::string(kLastPausesPrefix)).pairs) {
    const auto id = sandbox_in(pair.key);
    if (id && repository_.lacks(ClusterRepository::tag_of(*id))) remove_if_unchanged(etcd_, pair);
  }
  if (failure) throw Error(*failure);
}

bool Garbage::may_start(const std::string& tag) {
  if (ClusterRepository::paused_in(tag)) return is_needed(tag, {});
  // A template tag with no GarbageEntry may be started even if the index lacks it, because etcd may have lost
  // its data since the template was published.
  if (const auto id = ClusterRepository::template_in(tag))
    return Index(etcd_).find(*id) || !etcd_.get(garbage_key(tag));
  return !ClusterRepository::is_only_for_nodes(tag);
}

}  // namespace aenv::cluster
