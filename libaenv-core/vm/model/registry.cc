// Which VMs there are, and their names.

#include <algorithm>
#include <set>

#include "base/id_prefix.h"
#include "base/parallel.h"
#include "base/text.h"
#include "storage/store/used_names.h"
#include "vm/model/claim.h"
#include "vm/model/record.h"

namespace aenv::vm {
namespace {

// Each name has a file, which holds a VM's ID. The name is taken only while that VM exists.
Path name_file(const store::Store& store, std::string_view name) {
  return store.vms() / ".names" / store::name_to_file_name(name);
}

std::optional<VmId> find_vm_name(const store::Store& store, std::string_view name) {
  if (name.empty() || name.front() == '.' || store::name_to_file_name(name).size() > NAME_MAX)
    return std::nullopt;
  const auto id = VmId::parse(read_file_if_exists(name_file(store, name)).value_or(""));
  return id && path_exists(store.vms() / id->text()) ? id : std::nullopt;
}

// A reset leaves a symbolic link under the ID of its stand-in.
bool is_vm(const store::Store& store, const VmId& id) {
  std::error_code missing;
  return std::filesystem::is_directory(std::filesystem::symlink_status(store.vms() / id.text(), missing));
}

// Prevents two VMs from taking one name, and a removal from deleting a name that a new VM has just taken.
FileLock lock_names(const store::Store& store) {
  return FileLock::acquire(store.run() / "vm-names.lock", LockMode::kExclusive);
}

// Writes the name's file. The caller must hold the returned lock until the VM's folder is in place, since the
// name looks free until then.
std::optional<FileLock> claim_name(const store::Store& store, const VmRecord& record) {
  if (record.name.empty()) return std::nullopt;
  FileLock lock = lock_names(store);
  if (const auto other = find_vm_name(store, record.name)) {
    fail(ErrorCode::kConflict, "VM {} is already named '{}'; remove it, or choose another name",
         other->text(), record.name);
  }
  store::note_name_used(store, record.name);
  const Path file = name_file(store, record.name);
  make_directories(file.parent_path());
  write_file_atomically(file, record.id.text(), Durability::kCrash);
  return lock;
}

}  // namespace

std::optional<VmId> try_resolve_vm(const store::Store& store, std::string_view word) {
  const std::optional<VmId> named = find_vm_name(store, word);
  const std::string prefix = to_lower(word);
  std::vector<VmId> meanings;
  if (const auto id = VmId::parse(prefix)) {
    if (is_vm(store, *id)) meanings.push_back(*id);
  } else if (named ? may_be_id_prefix(prefix) : store::stands_for_id(store, prefix)) {
    for (VmId& id : list_vm_ids(store)) {
      if (id.text().starts_with(prefix)) meanings.push_back(std::move(id));
    }
  }
  if (named && std::find(meanings.begin(), meanings.end(), *named) == meanings.end())
    meanings.push_back(*named);
  if (meanings.size() > 1) {
    std::vector<std::string> ids;
    for (const VmId& id : meanings) ids.push_back(id == named ? "the name of " + id.text() : id.text());
    fail(ErrorCode::kUsage, "'{}' is ambiguous: {}; give more of the ID", word, join(ids, ", "));
  }
  return meanings.empty() ? std::nullopt : std::optional(meanings.front());
}

Error no_such_vm(std::string_view word) {
  return {ErrorCode::kNotFound,
          fmt::format("no VM '{}'; `aenv-vm ls` lists them{}", word, id_prefix_hint(word))};
}

VmId resolve_vm(const store::Store& store, std::string_view word) {
  const auto id = try_resolve_vm(store, word);
  if (!id) throw no_such_vm(word);
  return *id;
}

VmRecord load_vm(const store::Store& store, const VmId& id) {
  auto record = VmFolder(store, id).observe();
  if (!record) fail(ErrorCode::kNotFound, "VM {} has been removed", id.text());
  return std::move(*record);
}

std::vector<VmId> list_vm_ids(const store::Store& store) {
  std::vector<VmId> ids;
  for (const std::string& name : list_directory(store.vms())) {
    if (auto id = VmId::parse(name); id && is_vm(store, *id)) ids.push_back(std::move(*id));
  }
  return ids;
}

std::vector<VmRecord> list_vms(const store::Store& store) {
  std::vector<VmRecord> records;
  for (const VmId& id : list_vm_ids(store)) {
    if (auto record = VmFolder(store, id).observe()) records.push_back(std::move(*record));
  }
  std::sort(records.begin(), records.end(),
            [](const VmRecord& a, const VmRecord& b) { return a.created < b.created; });
  return records;
}

void register_vm(const store::Store& store, const VmFolder& draft, const VmRecord& record) {
  const auto lock = claim_name(store, record);
  rename_path(draft.path(), store.vms() / record.id.text());
}

void register_name(const store::Store& store, const VmRecord& record) { claim_name(store, record); }

void discard_vm(const store::Store& store, const VmRecord& record) {
  store::try_note_name_used(store, record.name);
  // In tmp/ the folder passes for an abandoned workspace, which the next command clears if we are killed.
  const Path trash = store.tmp() / record.id.text();
  const VmFolder folder(store, record.id);
  if (record.reset_at.count() > 0) ::unlink(VmFolder(store, network_id_of(folder, record)).path().c_str());
  if (::rename(folder.path().c_str(), trash.c_str()) == 0) {
    remove_tree(trash);
  } else if (errno == EXDEV) {
    // overlayfs cannot rename a folder of its lower layer, so the folder is deleted in place. The record goes
    // first, since a VM without a record counts as lost, and no longer uses any volume.
    remove_tree(folder.record_file());
    remove_tree(folder.path());
  } else {
    fail_errno("removing {}", folder.path().native());
  }
  if (record.name.empty()) return;
  const FileLock lock = lock_names(store);
  if (!find_vm_name(store, record.name)) remove_tree(name_file(store, record.name));
}

void sync_registration(const store::Store& store, const VmRecord& record) {
  if (!record.name.empty()) write_file_atomically(name_file(store, record.name), record.id.text());
  sync_path(store.vms());
}

void sync_new_vms(const store::Store& store, const std::map<VmId, std::string>& names) {
  constexpr size_t kMaxThreads = 16;
  std::set<Path> paths{store.vms()};
  for (const auto& [id, name] : names) {
    const VmFolder folder(store, id);
    paths.insert({folder.path(), folder.record_file(), folder.profile_file()});
    if (!name.empty()) paths.insert({name_file(store, name), name_file(store, name).parent_path()});
  }
  // Files may be missing, because a VM whose time has already run out has been removed. Starting all the
  // writes first and then syncing in parallel lets the filesystem commit them together.
  const std::vector<Path> list(paths.begin(), paths.end());
  for (const Path& path : list)
    ::sync_file_range(open_if_exists(path, O_RDONLY).get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  for_each_in_parallel(list.size(), kMaxThreads, [&](size_t i, const std::stop_token&) {
    if (const UniqueFd file = open_if_exists(list[i], O_RDONLY)) sync_file(file.get(), list[i].native());
  });
}

}  // namespace aenv::vm
