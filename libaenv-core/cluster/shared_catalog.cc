#include "cluster/shared_catalog.h"

#include "base/id_prefix.h"
#include "base/random.h"
#include "base/text.h"
#include "cluster/used_names.h"
#include "storage/store/versions.h"

namespace aenv::cluster {
namespace {

Path names_file(const store::Store& store) { return store.api() / "names.json"; }

class CatalogNames final : public store::NameTable {
 public:
  explicit CatalogNames(service::Catalog& catalog) : catalog_(catalog) {}

  std::optional<store::RecordId> find(const std::string& name) override { return catalog_.find_name(name); }
  std::map<std::string, store::RecordId> find_all(const std::string& prefix) override {
    std::map<std::string, store::RecordId> found;
    for (const auto& [id, names] : catalog_.names()) {
      for (const std::string& name : names) {
        if (name.starts_with(prefix)) found[name.substr(prefix.size())] = id;
      }
    }
    return found;
  }
  bool has_record(const store::RecordId& id) override { return catalog_.record(id).has_value(); }
  void set(const std::string& name, const store::RecordId& id) override { catalog_.publish(id, {name}); }
  void remove(const std::string& name) override {
    if (const auto id = find(name)) catalog_.remove({{.id = *id, .names = {name}, .record = false}});
  }

 private:
  service::Catalog& catalog_;
};

}  // namespace

static void serialize(Codec& codec, PublishedNames& published) {
  codec.required("epoch", published.epoch);
  codec.required("names", published.names);
}

SharedCatalog::SharedCatalog(const store::Store& store, Etcd& etcd, const ClusterRepository& repository,
                             Progress& log)
    : store_(store),
      own_(service::catalog_of(store)),
      etcd_(etcd),
      index_(etcd),
      repository_(repository),
      log_(log) {
  const Path file = names_file(store_);
  if (const auto text = read_file_if_exists(file))
    published_names_ = from_json_text<PublishedNames>(*text, file.native());
}

void SharedCatalog::save() const {
  write_file_atomically(names_file(store_), to_json_text(published_names_));
}

bool SharedCatalog::is_unpublished(const std::string& name, const store::RecordId& id) {
  const std::lock_guard lock(mutex_);
  const auto known = published_names_.names.find(name);
  return known == published_names_.names.end() || known->second != id;
}

// Notes that the names have been published for the record `id`. If `id` is empty, each name is noted with the
// record that it has in this node's store.
void SharedCatalog::note_published(const std::vector<std::string>& names,
                                   const std::optional<store::RecordId>& id) {
  const std::lock_guard lock(mutex_);
  bool changed = false;
  for (const std::string& name : names) {
    if (const auto meaning = id ? id : own_->find_name(name)) {
      published_names_.names[name] = *meaning;
      changed = true;
    }
  }
  if (changed) save();
}

store::NamesByRecord SharedCatalog::unpublished_names() {
  store::NamesByRecord names = own_->names();
  for (auto& entry : names)
    std::erase_if(entry.second, [&](const std::string& name) { return !is_unpublished(name, entry.first); });
  std::erase_if(names, [](const auto& entry) { return entry.second.empty(); });
  return names;
}

void SharedCatalog::publish_local_names(bool check_etcd) {
  if (check_etcd) {
    const std::string epoch = etcd_.settle("epoch", random_hex(16));
    const std::lock_guard lock(mutex_);
    if (std::exchange(published_names_.epoch, epoch) != epoch) published_names_.names.clear();
    // Forget the names that were removed, so that a name which is given again is published again.
    if (std::erase_if(published_names_.names,
                      [&](const auto& entry) { return !own_->find_name(entry.first); }) > 0)
      save();
  }
  std::optional<Error> failure;
  for (const auto& [id, names] : unpublished_names()) {
    try {
      if (!store::find_record_file(store_, id)) continue;
      push_and_index(id, names);
      note_published(names, id);
    } catch (Error& error) {
      if (is_outage(error)) throw;
      error.add_context(names.front());
      failure = error;
    }
  }
  if (failure) throw Error(*failure);
}

std::optional<store::RecordId> SharedCatalog::find_name(const std::string& name) {
  const auto own = own_->find_name(name);
  return own && is_unpublished(name, *own) ? own : index_.find_name(name);
}

std::optional<store::RecordId> SharedCatalog::find(const std::string& ref) {
  if (const auto named = find_name(ref)) return named;
  std::string digits = to_lower(ref);
  if (digits.starts_with("sha256:")) digits.erase(0, digits.find(':') + 1);
  if (may_be_id_prefix(digits)) {
    const std::vector<store::RecordId> ids = index_.find_prefix(digits);
    if (ids.size() > 1) {
      fail(ErrorCode::kUsage, "'{}' is ambiguous: {}, {}; give more of the ID", ref, ids[0].short_hex(),
           ids[1].short_hex());
    }
    if (!ids.empty()) return ids[0];
  }
  if (const auto own = own_->find_name(ref) ? std::nullopt : own_->find(ref); own && !was_a_name(etcd_, ref))
    return own;
  if (!garbage_.may_start(ref)) return std::nullopt;
  store::Workspace workspace(store_);
  return repository_.pull_if_named(workspace, ref);
}

store::NamesByRecord SharedCatalog::names() { return index_.names(); }

std::optional<store::Record> SharedCatalog::record(const store::RecordId& id) {
  if (auto own = own_->record(id)) return own;
  auto published = index_.find(id);
  return published ? std::optional(std::move(published->record)) : std::nullopt;
}

std::vector<store::Entry> SharedCatalog::entries(bool with_images, std::vector<std::string>& /*problems*/) {
  std::vector<store::Entry> images;
  std::vector<store::Entry> snapshots;
  for (store::Entry& entry : index_.entries())
    (entry.record.is_snapshot() ? snapshots : images).push_back(std::move(entry));
  if (!with_images) return snapshots;
  std::ranges::move(snapshots, std::back_inserter(images));
  return images;
}

std::string SharedCatalog::build_id(const store::RecordId& id) {
  const auto published = index_.find(id);
  return published ? published->build_id : own_->build_id(id);
}

store::Entry SharedCatalog::load(const store::RecordId& id) {
  store::Workspace workspace(store_);
  if (!store::find_record_file(store_, id)) {
    if (const auto published = index_.find(id)) repository_.pull(workspace, published->manifest);
  }
  return own_->load(id);
}

void SharedCatalog::push_and_index(const store::RecordId& id, const std::vector<std::string>& names) {
  const std::string tag = ClusterRepository::tag_of(id);
  for (std::span remaining(names);;) {
    auto published = index_.find(id);
    std::optional<Garbage::Listed> listed;
    if (!published) {
      store::Entry entry = own_->load(id);
      // Checking before the push keeps the tag from being listed as garbage.
      repository_.check_secrets(entry);
      listed = garbage_.add_for_push(tag);
      published = {std::move(entry.record), repository_.push(store_, id, tag), own_->build_id(id)};
    }
    // A build whose steps were all cached makes a record that is already published. The index then gets the
    // newer build's ID.
    if (const auto build = service::recall_build_id(store_, id)) published->build_id = *build;
    const auto batch = remaining.first(std::min(remaining.size(), Index::kMaxNamesAtOnce));
    if (!index_.add(id, *published, {batch.begin(), batch.end()},
                    listed ? std::optional(listed->revision) : std::nullopt))
      continue;
    // A GarbageEntry that existed before our push may belong to a removal that is under way. Such an entry is
    // left for the next sweep, which puts the tag back if the removal has deleted it.
    if (listed && listed->is_new) garbage_.remove_entry(tag, listed->revision);
    remaining = remaining.subspan(batch.size());
    if (remaining.empty()) return;
  }
}

void SharedCatalog::publish(const store::RecordId& id, const std::vector<std::string>& names) {
  for (const std::string& name : names) store::check_name(name);
  push_and_index(id, names);
  note_published(names, std::nullopt);
}

bool SharedCatalog::publish_version(const std::string& name, const store::RecordId& id,
                                    std::optional<uint32_t> kept) {
  CatalogNames table(*this);
  return store::publish_version(table, name, id, kept);
}

void SharedCatalog::remove(const std::vector<store::Removal>& removals) {
  for (const store::Removal& removal : removals) {
    note_published(removal.names, std::nullopt);
    for (const std::string& name : removal.names) index_.remove_name(name, removal.id);
    if (index_.remove(removal.id)) garbage_.try_remove(ClusterRepository::tag_of(removal.id), log_);
  }
  own_->remove(removals);
}

}  // namespace aenv::cluster
