#include "storage/store/versions.h"

#include <algorithm>

#include "base/damage.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "storage/store/catalog.h"

namespace aenv::store {
namespace {

constexpr uint32_t kMaxKeptVersions = 1000;
// Only a build is told how many versions to keep. Any other command that moves the name lets the number of
// versions grow to this limit.
constexpr size_t kMaxVersionsByHand = 10;

std::string version_name(std::string_view name, uint64_t number) {
  return fmt::format("{}~{}", name, number);
}

// A name that points to the target of a rollback until the rollback has finished.
std::string rollback_target_name(std::string_view name) { return fmt::format("{}~going", name); }

// The store's names, under a lock that keeps two commands from renumbering versions at once.
class LockedNames final : public NameTable {
 public:
  explicit LockedNames(const Store& store)
      : store_(store), lock_(FileLock::acquire(store.run() / "versions.lock", LockMode::kExclusive)) {}

  std::optional<RecordId> find(const std::string& name) override { return find_name(store_, name); }
  std::map<std::string, RecordId> find_all(const std::string& prefix) override {
    const std::string start = name_to_file_name(prefix);
    std::map<std::string, RecordId> found;
    for (const std::string& file_name : list_directory(store_.names())) {
      if (!file_name.starts_with(start)) continue;
      const std::string rest = percent_decode(file_name.substr(start.size()));
      if (const auto id = find(prefix + rest)) found[rest] = *id;
    }
    return found;
  }
  bool has_record(const RecordId& id) override { return find_record_file(store_, id).has_value(); }
  void set(const std::string& name, const RecordId& id) override { write_name(store_, name, id); }
  void remove(const std::string& name) override {
    if (find(name)) remove_name(store_, name);
  }

 private:
  const Store& store_;
  FileLock lock_;
};

// The versions of a name, by number. There are gaps where the user has removed one.
std::map<uint64_t, RecordId> read_versions(NameTable& names, std::string_view name) {
  std::map<uint64_t, RecordId> versions;
  for (const auto& [rest, id] : names.find_all(fmt::format("{}~", name))) {
    if (const auto number = parse_unsigned(rest); number > 0U && rest == std::to_string(*number))
      versions[*number] = id;
  }
  return versions;
}

// The versions' record IDs, newest first, without duplicates and without `except`.
std::vector<RecordId> distinct(const std::map<uint64_t, RecordId>& versions,
                               const std::optional<RecordId>& except) {
  std::vector<RecordId> ids;
  for (const auto& [number, id] : versions) {
    if (id != except && std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

// Renumbers the versions from 1. A version's name is overwritten only once its record has another version's
// name, or is no longer wanted, so an interruption loses nothing.
void write_versions(NameTable& names, std::string_view name, std::map<uint64_t, RecordId> present,
                    const std::vector<RecordId>& wanted) {
  const auto is_spare = [&](const RecordId& id) {
    return std::ranges::count(wanted, id) == 0 ||
           std::ranges::count_if(present, [&](const auto& version) { return version.second == id; }) > 1;
  };
  for (bool changed = true; std::exchange(changed, false);) {
    for (uint64_t number = wanted.size(); number > 0; --number) {
      const RecordId& id = wanted[number - 1];
      const auto holder = present.find(number);
      if (holder != present.end() && (holder->second == id || !is_spare(holder->second))) continue;
      names.set(version_name(name, number), id);
      present[number] = id;
      changed = true;
    }
  }
}

void remove_versions_beyond(NameTable& names, std::string_view name,
                            const std::map<uint64_t, RecordId>& present, size_t count) {
  for (const auto& [number, id] : present) {
    if (number > count) names.remove(version_name(name, number));
  }
}

}  // namespace

uint32_t parse_kept_versions(std::string_view text) {
  return static_cast<uint32_t>(parse_count(text, 0, kMaxKeptVersions));
}

void check_versioned_name(std::string_view name) {
  check_name(name);
  if (name.find('~') != std::string_view::npos)
    fail(ErrorCode::kUsage, "'{}' cannot have versions: '~' marks one", name);
  check_name(undone_name(name));
}

std::string undone_name(std::string_view name) { return fmt::format("{}~undone", name); }

bool publish_version(const Store& store, std::string_view name, const RecordId& id,
                     std::optional<uint32_t> kept) {
  LockedNames names(store);
  return publish_version(names, std::string(name), id, kept);
}

bool publish_version(NameTable& names, const std::string& name, const RecordId& id,
                     std::optional<uint32_t> kept) {
  check_versioned_name(name);
  const std::optional<RecordId> current = names.find(name);
  const std::map<uint64_t, RecordId> present = read_versions(names, name);
  std::map<uint64_t, RecordId> all = present;
  if (current && names.has_record(*current)) all[0] = *current;
  std::vector<RecordId> wanted = distinct(all, id);
  wanted.resize(std::min<size_t>(wanted.size(), kept.value_or(std::max<size_t>(present.size(), 1))));
  write_versions(names, name, present, wanted);
  names.remove(rollback_target_name(name));
  if (current != id) {
    names.set(name, id);
    names.remove(undone_name(name));
  }
  // This comes last, since `id` may be among these versions, and a cluster forgets a record when the record's
  // last name is removed.
  remove_versions_beyond(names, name, present, wanted.size());
  return current != id;
}

bool move_versioned_name(const Store& store, std::string_view name, const RecordId& id) {
  if (name.find('~') != std::string_view::npos) return false;
  try {
    if (find_name(store, name).value_or(id) == id) return false;
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    return false;
  }
  LockedNames names(store);
  const std::optional<RecordId> current = find_name(store, name);
  const std::optional<RecordId> undone = find_name(store, undone_name(name));
  const std::map<uint64_t, RecordId> present = read_versions(names, name);
  if (present.empty() && !undone) return false;
  std::map<uint64_t, RecordId> all = present;
  if (current && names.has_record(*current)) all[0] = *current;
  std::vector<RecordId> wanted = distinct(all, id);
  // When `id` is the record that a rollback took out of service, no version is dropped, so that the versions
  // are again as they were before the rollback.
  if (id != undone) wanted.resize(std::min(wanted.size(), std::max(present.size(), kMaxVersionsByHand)));
  write_versions(names, name, present, wanted);
  names.remove(rollback_target_name(name));
  write_name(store, name, id);
  remove_versions_beyond(names, name, present, wanted.size());
  return true;
}

RecordId roll_back(const Store& store, std::string_view name, bool dry_run) {
  check_versioned_name(name);
  LockedNames names(store);
  const std::optional<RecordId> current = find_name(store, name);
  const std::map<uint64_t, RecordId> present = read_versions(names, name);
  std::vector<RecordId> earlier = distinct(present, current);
  // An interrupted rollback is finished rather than repeated, or a retry would go back two versions.
  const bool has_moved = current && find_name(store, rollback_target_name(name)) == current;
  if (has_moved) earlier.insert(earlier.begin(), *current);
  if (earlier.empty() && !current)
    fail(ErrorCode::kNotFound, "there is no name '{}'; `aenv-store ls` lists them", name);
  if (earlier.empty())
    fail(ErrorCode::kNotFound, "'{}' has no earlier version; `aenv-build --keep N` keeps them", name);
  if (dry_run) return earlier.front();
  if (!has_moved && current && find_record_file(store, *current))
    write_name(store, undone_name(name), *current);
  write_name(store, rollback_target_name(name), earlier.front());
  write_name(store, name, earlier.front());
  write_versions(names, name, present, {earlier.begin() + 1, earlier.end()});
  remove_versions_beyond(names, name, present, earlier.size() - 1);
  remove_name(store, rollback_target_name(name));
  return earlier.front();
}

}  // namespace aenv::store
