#include "service/catalog.h"

#include "service/uuid.h"
#include "base/error.h"
#include "base/id_prefix.h"

namespace aenv::server {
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

  std::vector<store::Entry> entries(std::vector<std::string>& problems) override {
    std::vector<store::Entry> all = store::list_entries(store_.images(), problems);
    std::ranges::move(store::list_entries(store_.snapshots(), problems), std::back_inserter(all));
    std::ranges::stable_sort(
        all, {}, [](const store::Entry& entry) -> const std::string& { return entry.record.origin.created; });
    return all;
  }

  std::string build_id(const store::RecordId& id) override {
    return recall_build_id(store_, id).value_or(as_uuid(id.hex()));
  }

  store::Entry load(const store::RecordId& id) override { return store::resolve(store_, id.hex()); }

  void publish(const store::RecordId& id, const std::vector<std::string>& names) override {
    for (const std::string& name : names) store::set_name(store_, name, id);
  }

  void remove(const std::vector<store::Removal>& removals) override { store::carry_out(store_, removals); }

 private:
  const store::Store store_;
};

}  // namespace

store::Removal Catalog::plan_removal(const std::string& ref, const store::NamesByRecord& names) {
  const auto id = find(ref);
  if (!id) fail(ErrorKind::kNotFound, "no image or snapshot '{}'{}", ref, id_prefix_hint(ref));
  store::Removal removal = store::removal_of(*id, find_name(ref) == id ? ref : "", names);
  try {
    removal.is_snapshot = record(*id).value_or(store::Record()).is_snapshot();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDamaged && error.error_number() != EIO) throw;
  }
  return removal;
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

}  // namespace aenv::server
