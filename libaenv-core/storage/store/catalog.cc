#include "storage/store/catalog.h"

#include <sys/stat.h>

#include <algorithm>
#include <mutex>

#include "base/damage.h"
#include "base/error.h"
#include "base/id_prefix.h"
#include "base/parallel.h"
#include "base/sha256.h"
#include "base/text.h"
#include "storage/store/id_index.h"
#include "storage/store/used_names.h"
#include "storage/store/versions.h"

namespace aenv::store {
namespace {

constexpr std::string_view kRecordSuffix = ".json";
constexpr size_t kMaxFileNameBytes = 240;

std::optional<Record> read_record(const Path& path) {
  const auto text = read_file_if_exists(path);
  if (!text) return std::nullopt;
  return with_context(path.native(), [&] { return decode_record(*text); });
}

// Reads a record that is about to be used, and checks that it matches its ID.
std::optional<Record> read_verified_record(const Store& store, const RecordId& id) try {
  const auto path = find_record_file(store, id);
  const auto text = path ? read_file_if_exists(*path) : std::nullopt;
  if (!text) return std::nullopt;
  return with_context(path->native(), [&] { return decode_record_with_id(*text, id); });
} catch (const Error& error) {
  if (!is_damage(error)) throw;
  throw Error(ErrorCode::kDamaged, fmt::format("{}; run `aenv-store fsck`", error.what()),
              error.error_number());
}

// Reads the file of a name or a source, whose first line is a record's ID.
std::optional<RecordId> read_pointer(const Path& path) {
  const auto text = read_file_if_exists(path);
  if (!text) return std::nullopt;
  const auto id = Digest::from_hex(trim(split(*text, '\n').front()));
  if (!id) fail(ErrorCode::kDamaged, "{} does not hold an ID; run `aenv-store fsck --repair`", path.native());
  return id;
}

Path source_path(const Store& store, std::string_view source) {
  constexpr std::string_view kDefaultTransport = "docker://";
  if (source.starts_with(kDefaultTransport)) source.remove_prefix(kDefaultTransport.size());
  return store.cache() / "sources" / sha256(source).hex();
}

// Call this before a record loses its name, so that gc's grace period counts from that moment.
void mark_named_record_used(const Store& store, std::string_view name) try {
  if (const auto id = find_name(store, name)) mark_used(store, *id);
} catch (const Error& error) {
  if (!is_damage(error)) throw;
}

}  // namespace

std::string record_file_name(const RecordId& id) { return id.hex().append(kRecordSuffix); }

std::optional<Path> find_record_file(const Store& store, const RecordId& id) {
  for (const Path& folder : {store.snapshots(), store.images()}) {
    if (Path path = folder / record_file_name(id); path_exists(path)) return path;
  }
  return std::nullopt;
}

std::optional<Record> find_record(const Store& store, const RecordId& id) {
  const auto path = find_record_file(store, id);
  return path ? read_record(*path) : std::nullopt;
}

std::vector<RecordId> list_ids(const Path& folder) {
  std::vector<RecordId> ids;
  for (const std::string& name : list_directory(folder)) {
    if (!name.ends_with(kRecordSuffix)) continue;
    const auto id = Digest::from_hex(std::string_view(name).substr(0, name.size() - kRecordSuffix.size()));
    if (id) ids.push_back(*id);
  }
  return ids;
}

std::vector<Entry> list_entries(const Path& folder, std::vector<std::string>& problems) {
  constexpr size_t kRecordsPerThread = 256;
  const std::vector<RecordId> ids = list_ids(folder);
  std::vector<Entry> entries;
  entries.reserve(ids.size());
  std::mutex mutex;  // keeps the threads from appending to `entries` or `problems` at once
  // This may use more threads than there are cores, because with a cold page cache each thread mostly waits
  // for the disk.
  for_each_in_parallel(ids.size(), std::min<size_t>(8, 1 + ids.size() / kRecordsPerThread),
                       [&](size_t i, const std::stop_token&) {
                         try {
                           std::optional<Record> record = read_record(folder / record_file_name(ids[i]));
                           if (!record) return;
                           std::string().swap(record->oci_config);
                           const std::lock_guard lock(mutex);
                           entries.push_back({ids[i], std::move(*record)});
                         } catch (const Error& error) {
                           const std::lock_guard lock(mutex);
                           problems.emplace_back(error.what());
                         }
                       });
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.record.origin.created, a.id) < std::tie(b.record.origin.created, b.id);
  });
  return entries;
}

std::optional<RecordId> try_resolve(const Store& store, std::string_view ref) {
  IdIndex ids(store);
  return try_resolve(store, ref, ids);
}

std::optional<RecordId> try_resolve(const Store& store, std::string_view ref, IdIndex& ids) {
  const std::optional<RecordId> named = find_name(store, ref);
  std::string prefix = to_lower(ref);
  const bool is_marked = prefix.starts_with("sha256:");
  if (is_marked) prefix.erase(0, prefix.find(':') + 1);
  std::vector<RecordId> others;
  if (is_marked || named ? may_be_id_prefix(prefix) : stands_for_id(store, prefix))
    others = ids.with_prefix(prefix);
  if (named) std::erase(others, *named);

  if (others.size() + (named ? 1 : 0) > 1) {
    constexpr size_t kMaxListed = 8;
    std::vector<std::string> meanings;
    if (named) meanings.push_back("the name of " + named->short_hex());
    for (size_t i = 0; i < std::min(others.size(), kMaxListed); ++i)
      meanings.push_back(others[i].short_hex());
    if (others.size() > kMaxListed) meanings.push_back(fmt::format("{} more", others.size() - kMaxListed));
    fail(ErrorCode::kUsage, "'{}' is ambiguous: {}; give more of the ID", ref, join(meanings, ", "));
  }
  if (named) return named;
  if (!others.empty()) return others.front();
  const auto pulled = read_pointer(source_path(store, ref));
  return pulled && find_record_file(store, *pulled) ? pulled : std::nullopt;
}

Error no_such_ref(std::string_view ref) {
  return {ErrorCode::kNotFound,
          fmt::format("no image or snapshot '{}'; `aenv-store ls` lists them{}", ref, id_prefix_hint(ref))};
}

Entry resolve(const Store& store, std::string_view ref) {
  // The lock keeps gc from removing the record between the lookup and mark_used. So gc has either removed it
  // already, or will see that it was just used.
  std::optional<FileLock> lock;
  if (::access(store.run().c_str(), W_OK) == 0) lock = store.lock_collection(LockMode::kShared);
  const auto id = try_resolve(store, ref);
  if (id) mark_used(store, *id);
  auto record = id ? read_verified_record(store, *id) : std::nullopt;
  if (!record) throw no_such_ref(ref);
  return {*id, std::move(*record)};
}

void mark_used(const Store& store, const RecordId& id) {
  if (const auto path = find_record_file(store, id)) ::utimensat(AT_FDCWD, path->c_str(), nullptr, 0);
}

void check_name(std::string_view name) {
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorCode::kUsage, "'{}' cannot be a name: {}", name, reason);
  };
  if (name.empty()) refuse("it is empty");
  if (name.front() == '-' || name.front() == '.' || name.front() == '/') {
    refuse("it would be taken for an option or a path");
  }
  if (name.find(' ') != std::string_view::npos || printable(name) != name) {
    refuse("it holds a space or a control character");
  }
  if (name_to_file_name(name).size() > kMaxFileNameBytes) refuse("it is too long");
  if (Digest::from_hex(to_lower(name))) refuse("it would be taken for an ID");
}

std::string name_to_file_name(std::string_view name) {
  return percent_encode(name, [](unsigned char byte) { return byte > ' ' && byte != '/'; });
}

void set_name(const Store& store, std::string_view name, const RecordId& id) {
  if (!move_versioned_name(store, name, id)) write_name(store, name, id);
}

void write_name(const Store& store, std::string_view name, const RecordId& id) {
  check_name(name);
  note_name_used(store, name);
  const FileLock lock = store.lock_collection(LockMode::kShared);
  if (!find_record_file(store, id)) fail(ErrorCode::kNotFound, "{} has just been removed", id.short_hex());
  mark_named_record_used(store, name);
  write_file_atomically(store.names() / name_to_file_name(name), id.hex() + "\n");
}

std::optional<RecordId> find_name(const Store& store, std::string_view name) {
  const std::string file_name = name_to_file_name(name);
  if (name.empty() || name.front() == '.' || file_name.size() > kMaxFileNameBytes) return std::nullopt;
  return read_pointer(store.names() / file_name);
}

void remove_name(const Store& store, std::string_view name) {
  check_name(name);
  try_note_name_used(store, name);
  mark_named_record_used(store, name);
  remove_tree(store.names() / name_to_file_name(name));
  sync_path(store.names());
}

NamesByRecord list_names(const Store& store, std::vector<std::string>* problems) {
  NamesByRecord names;
  for (const std::string& file_name : list_directory(store.names())) {
    try {
      if (const auto id = read_pointer(store.names() / file_name))
        names[*id].push_back(percent_decode(file_name));
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
      if (problems != nullptr) problems->emplace_back(error.what());
    }
  }
  return names;
}

void remember_source(const Store& store, std::string_view source, const RecordId& id) {
  const Path path = source_path(store, source);
  const std::string line = id.hex() + "\n";
  if (read_file_if_exists(path) == line) return;
  note_name_used(store, source);
  make_directories(path.parent_path());
  write_file_atomically(path, line);
}

std::vector<Path> layer_paths(const Store& store, const LayerList& layers) {
  std::vector<Path> paths;
  paths.reserve(layers.size());
  for (const LayerRef& layer : layers) paths.push_back(store.layer_path(layer.digest));
  return paths;
}

void serialize(Codec& codec, Entry& entry) {
  codec.required("id", entry.id);
  codec.required("record", entry.record);
}

}  // namespace aenv::store
