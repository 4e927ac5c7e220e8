#include "cluster/bindings.h"

#include "base/text.h"
#include "cluster/garbage.h"
#include "cluster/used_names.h"

namespace aenv::cluster {
namespace {

constexpr const char* kGone = "gone";
constexpr const char* kStored = "stored";

std::string binding_key(std::string_view id) { return fmt::format("{}{}", kBindingsPrefix, id); }
std::string name_key(const std::string& name) { return "vm-names/" + name; }
std::string request_key(const std::string& request) { return "requests/" + request; }
std::string held_prefix(const NodeName& node) { return "held/" + node.text() + "/"; }
std::string migration_record_prefix(const NodeName& node) { return "passports/" + node.text() + "/"; }

Bindings::Holding holding_in(const KeyValue& pair) {
  return {pair.value == kGone, pair.value == kStored, pair.modified};
}

Transaction replacing(const vm::VmId& id, const Binding& binding) {
  return Transaction()
      .expect(binding_key(id.text()), binding.revision)
      .put(binding_key(id.text()), to_json_text(binding));
}

Transaction removing(const vm::VmId& id, const Binding& binding) {
  Transaction transaction;
  transaction.expect(binding_key(id.text()), binding.revision)
      .remove(binding_key(id.text()))
      .remove(migration_record_prefix(binding.node) + id.text());
  if (!binding.name.empty()) transaction.remove(name_key(binding.name));
  note_name_used(transaction, binding.name);
  if (!binding.request.empty()) transaction.remove(request_key(binding.request));
  return transaction;
}

}  // namespace

void serialize(Codec& codec, Binding& binding) {
  codec.required("node", binding.node);
  codec.optional("stored", binding.stored);
  codec.optional("was_stored", binding.was_stored);
  codec.optional("name", binding.name);
  codec.optional("request", binding.request);
  codec.optional("attempt", binding.attempt);
}

Binding Binding::decode(const KeyValue& pair) {
  auto binding = from_json_text<Binding>(pair.value, "etcd's key " + pair.key);
  binding.revision = pair.modified;
  return binding;
}

std::optional<vm::VmId> sandbox_in(std::string_view key) {
  return vm::VmId::parse(key.substr(key.rfind('/') + 1));
}

std::optional<Binding> Bindings::find(const vm::VmId& id) {
  const auto pair = etcd_.get(binding_key(id.text()));
  return pair ? std::optional(Binding::decode(*pair)) : std::nullopt;
}

std::optional<vm::VmId> Bindings::follow(const std::string& key) {
  const auto pair = etcd_.get(key);
  return pair ? vm::VmId::parse(pair->value) : std::nullopt;
}

std::optional<vm::VmId> Bindings::find_name(const std::string& name) { return follow(name_key(name)); }

std::optional<vm::VmId> Bindings::find_request(const std::string& request) {
  return follow(request_key(request));
}

std::vector<vm::VmId> Bindings::find_prefix(const std::string& digits) {
  constexpr size_t kMax = 8;
  std::vector<vm::VmId> ids;
  for (const KeyValue& pair : etcd_.list(binding_key(digits), kMax).pairs) {
    if (const auto id = sandbox_in(pair.key)) ids.push_back(*id);
  }
  if (!ids.empty() && was_a_name(etcd_, digits)) ids.clear();
  return ids;
}

bool Bindings::add(const vm::VmId& id, const Binding& binding) {
  Transaction transaction = replacing(id, binding).put(held_prefix(binding.node) + id.text(), "");
  if (!binding.name.empty())
    transaction.expect(name_key(binding.name), {}).put(name_key(binding.name), id.text());
  if (!binding.request.empty())
    transaction.expect(request_key(binding.request), {}).put(request_key(binding.request), id.text());
  if (etcd_.commit(transaction)) return true;
  const auto found = find(id);
  return found && found->node == binding.node;
}

bool Bindings::mark_stored(const vm::VmId& id, const Binding& current, const store::RecordId& snapshot,
                           const std::string& migration_record) {
  Binding next = current;
  next.stored = snapshot;
  next.was_stored = true;
  return etcd_.commit(replacing(id, next)
                          .put(held_prefix(current.node) + id.text(), kStored)
                          .put(migration_record_prefix(current.node) + id.text(), migration_record)
                          .remove(garbage_key(ClusterRepository::tag_of(id))));
}

bool Bindings::mark_running(const vm::VmId& id, const Binding& current) {
  Binding next = current;
  next.stored.reset();
  return etcd_.commit(replacing(id, next)
                          .put(held_prefix(current.node) + id.text(), "")
                          .remove(migration_record_prefix(current.node) + id.text()));
}

bool Bindings::prepare_move(const vm::VmId& id, const Binding& current, const NodeName& to) {
  return to == current.node || etcd_.commit(Transaction()
                                                .expect(binding_key(id.text()), current.revision)
                                                .put(held_prefix(to) + id.text(), kGone));
}

bool Bindings::move(const vm::VmId& id, const Binding& current, const NodeName& to,
                    const std::string& migration_record) {
  Binding next = current;
  next.node = to;
  Transaction transaction = replacing(id, next)
                                .put(held_prefix(to) + id.text(), kStored)
                                .put(migration_record_prefix(to) + id.text(), migration_record);
  if (to != current.node)
    transaction.put(held_prefix(current.node) + id.text(), kGone)
        .remove(migration_record_prefix(current.node) + id.text());
  if (etcd_.commit(transaction)) return true;
  // The transaction may have been committed by an earlier attempt whose answer was lost. Only the node `to`
  // moves sandboxes to itself, so a binding that now names `to` shows that our own move succeeded.
  const auto found = to != current.node ? find(id) : std::nullopt;
  return found && found->node == to;
}

bool Bindings::remove(const vm::VmId& id, const Binding& current, const NodeName& remover) {
  Transaction transaction = removing(id, current).remove(last_pause_key(id));
  const std::string held = held_prefix(current.node) + id.text();
  remover == current.node ? transaction.remove(held) : transaction.put(held, kGone);
  if (current.was_stored) transaction.put(garbage_key(ClusterRepository::tag_of(id)), "");
  return etcd_.commit(transaction);
}

bool Bindings::forget(const vm::VmId& id, const Binding& current) {
  Transaction transaction = removing(id, current).remove(held_prefix(current.node) + id.text());
  if (current.was_stored) transaction.put(last_pause_key(id), "");
  return etcd_.commit(transaction) || !find(id);
}

std::set<NodeName> Bindings::nodes_with_stored() {
  std::set<NodeName> nodes;
  for (const KeyValue& pair : etcd_.list("held/").pairs) {
    const auto node = NodeName::parse(split(pair.key, '/').at(1));
    if (node && holding_in(pair).stored) nodes.insert(*node);
  }
  return nodes;
}

std::map<vm::VmId, Bindings::Holding> Bindings::holdings(const NodeName& node) {
  std::map<vm::VmId, Holding> found;
  for (const KeyValue& pair : etcd_.list(held_prefix(node)).pairs) {
    if (const auto id = sandbox_in(pair.key)) found[*id] = holding_in(pair);
  }
  return found;
}

std::optional<Bindings::Holding> Bindings::holding(const NodeName& node, const vm::VmId& id) {
  const auto pair = etcd_.get(held_prefix(node) + id.text());
  return pair ? std::optional(holding_in(*pair)) : std::nullopt;
}

void Bindings::acknowledge(const NodeName& node, const vm::VmId& id, const Holding& holding) {
  const std::string key = held_prefix(node) + id.text();
  etcd_.commit(Transaction().expect(key, holding.revision).remove(key));
}

std::optional<std::string> Bindings::migration_record(const NodeName& node, const vm::VmId& id) {
  auto pair = etcd_.get(migration_record_prefix(node) + id.text());
  return pair ? std::optional(std::move(pair->value)) : std::nullopt;
}

std::vector<std::string> Bindings::migration_records(const NodeName& node) {
  std::vector<std::string> texts;
  for (KeyValue& pair : etcd_.list(migration_record_prefix(node)).pairs)
    texts.push_back(std::move(pair.value));
  return texts;
}

}  // namespace aenv::cluster
