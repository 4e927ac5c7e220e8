#include "service/catalog.h"

#include "base/damage.h"
#include "base/error.h"
#include "base/uuid.h"
#include "storage/store/id_index.h"
#include "storage/store/versions.h"

namespace aenv::service {
namespace {

Path build_id_file(const store::Store& store, const store::RecordId& id) {
  return store.derived_from(id) / "api-build";
}

class StoreCatalog final : public Catalog {
 public:
  explicit StoreCatalog(store::Store store) : store_(std::move(store)) {}

  std::optional<store::RecordId> find_name(const std::string& name) override {
    return store::find_name(store_, name);
  }
  std::optional<store::RecordId> find(const std::string& ref) override {
    return store::try_resolve(store_, ref);
  }
  store::NamesByRecord names() override { return store::list_names(store_); }
  std::optional<store::Record> record(const store::RecordId& id) override {
    return store::find_record(store_, id);
  }

  std::optional<store::Entry> look_up(const std::string& ref) override {
    return find(ref) ? std::optional(store::resolve(store_, ref)) : std::nullopt;
  }
  std::vector<store::Entry> entries(bool with_images, std::vector<std::string>& problems) override {
    std::vector<store::Entry> all;
    if (with_images) all = store::list_entries(store_.images(), problems);
    std::ranges::move(store::list_entries(store_.snapshots(), problems), std::back_inserter(all));
    return all;
  }
  std::string build_id(const store::RecordId& id) override {
    return recall_build_id(store_, id).value_or(format_uuid(id.hex()));
  }

  store::Entry load(const store::RecordId& id) override { return store::resolve(store_, id.hex()); }

  void publish(const store::RecordId& id, const std::vector<std::string>& names) override {
    for (const std::string& name : names) store::set_name(store_, name, id);
  }

  bool publish_version(const std::string& name, const store::RecordId& id,
                       std::optional<uint32_t> kept) override {
    return store::publish_version(store_, name, id, kept);
  }
  // The IdIndex is built once for all the REFs, of which there may be thousands.
  std::vector<std::optional<store::Removal>> plan_removals(const std::vector<std::string>& refs) override {
    const store::NamesByRecord all_names = names();
    store::IdIndex ids(store_);
    std::vector<std::optional<store::Removal>> removals(refs.size());
    for (size_t i = 0; i < refs.size(); ++i) {
      if (store::try_resolve(store_, refs[i], ids))
        removals[i] = store::plan_removal(store_, refs[i], all_names, ids);
    }
    return removals;
  }
  void remove(const std::vector<store::Removal>& removals) override {
    store::apply_removals(store_, removals);
  }

 private:
  const store::Store store_;
};

}  // namespace

std::optional<store::Entry> Catalog::look_up(const std::string& ref) {
  const auto id = find(ref);
  auto found = id ? record(*id) : std::nullopt;
  return found ? std::optional(store::Entry{*id, std::move(*found)}) : std::nullopt;
}

std::vector<std::optional<store::Removal>> Catalog::plan_removals(const std::vector<std::string>& refs) {
  const store::NamesByRecord all_names = names();
  std::vector<std::optional<store::Removal>> removals(refs.size());
  for (size_t i = 0; i < refs.size(); ++i) {
    const auto id = find(refs[i]);
    if (!id) continue;
    removals[i] = store::removal_of(*id, find_name(refs[i]) == id ? refs[i] : "", all_names);
    try {
      removals[i]->is_snapshot = record(*id).value_or(store::Record()).is_snapshot();
    } catch (const Error& error) {
      // A record that cannot be read can still be removed.
      if (!is_damage(error)) throw;
    }
  }
  return removals;
}

std::unique_ptr<Catalog> catalog_of(const store::Store& store) {
  return std::make_unique<StoreCatalog>(store);
}

void remember_build_id(const store::Store& store, const store::RecordId& id, const std::string& build_id) {
  make_directories(store.derived_from(id));
  write_file_atomically(build_id_file(store, id), build_id);
}

std::optional<std::string> recall_build_id(const store::Store& store, const store::RecordId& id) {
  auto text = read_file_if_exists(build_id_file(store, id));
  return text && is_uuid(*text) ? text : std::nullopt;
}

}  // namespace aenv::service
