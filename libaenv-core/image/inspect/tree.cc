#include "image/inspect/tree.h"

#include <set>

#include "base/text.h"

namespace aenv::inspect {
namespace {

constexpr int kMaxLinks = 40;  // as in Linux

// Pushes a path's components so that the first is at the back.
void push_components(std::string_view path, std::vector<std::string>& pending) {
  const std::vector<std::string_view> components = split(path, '/');
  pending.insert(pending.end(), components.rbegin(), components.rend());
}

struct Pending {
  std::string path;
  MountNumber mount;
  InodeNumber number;
};

void walk_from(FileSystem& filesystem, Pending top, const std::function<void(const File&)>& visit,
               const OnDamage& on_damage) {
  std::set<std::pair<MountNumber, InodeNumber>> directories;
  std::vector<Pending> pending{std::move(top)};
  while (!pending.empty()) {
    const Pending next = std::move(pending.back());
    pending.pop_back();
    try {
      const File file{next.path, filesystem.inode_at(next.path, next.mount, next.number)};
      if (file.is_directory() && !directories.insert(file.inode.identity()).second) {
        fail(ErrorCode::kDamaged, "the directory has a second name, which may make a loop");
      }
      visit(file);
      if (!file.is_directory()) continue;
      const std::vector<DirectoryEntry>& entries = filesystem.entries(file.inode);
      for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
        pending.push_back({child_path(file.path, entry->name), file.inode.mount, entry->inode});
      }
    } catch (Error& error) {
      error.add_context(next.path);
      if (!on_damage || error.code() != ErrorCode::kDamaged) throw;
      on_damage(next.path, next.number, error);
    }
  }
}

}  // namespace

std::string child_path(const std::string& directory, std::string_view name) {
  return fmt::format("{}{}{}", directory, directory == "/" ? "" : "/", name);
}

File open_entry(FileSystem& filesystem, const File& directory, const DirectoryEntry& entry) {
  std::string path = child_path(directory.path, entry.name);
  const Inode inode =
      with_context(path, [&] { return filesystem.inode_at(path, directory.inode.mount, entry.inode); });
  return {std::move(path), inode};
}

std::optional<File> try_find(FileSystem& filesystem, std::string_view path, Follow follow) {
  std::vector<File> trail{{"/", with_context("/", [&] { return filesystem.inode(kRootInode); })}};
  std::vector<std::string> pending;
  push_components(path, pending);
  for (int links = 0; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    const File& directory = trail.back();
    if (!directory.is_directory()) return std::nullopt;
    if (name.empty() || name == "." || name == "..") {
      if (name == ".." && trail.size() > 1) trail.pop_back();
      continue;
    }
    const auto& entries = with_context(
        directory.path, [&]() -> auto& { return filesystem.entries(directory.inode); });
    const auto entry = std::ranges::lower_bound(entries, name, {}, &DirectoryEntry::name);
    if (entry == entries.end() || entry->name != name) return std::nullopt;
    File file = open_entry(filesystem, directory, *entry);
    const bool follows = follow == Follow::kAllLinks || (follow == Follow::kInnerLinks && !pending.empty());
    if (file.inode.type != FileType::kSymlink || !follows) {
      trail.push_back(std::move(file));
      continue;
    }
    if (++links > kMaxLinks) throw system_error(ELOOP, path);
    const std::string target = with_context(file.path, [&] { return filesystem.link_target(file.inode); });
    if (target.starts_with('/')) trail.resize(1);
    push_components(target, pending);
  }
  return trail.back();
}

File find(FileSystem& filesystem, std::string_view path, Follow follow) {
  if (auto file = try_find(filesystem, path, follow)) return std::move(*file);
  const auto link = try_find(filesystem, path, Follow::kInnerLinks);
  if (!link) fail(ErrorCode::kNotFound, "{}: no such file on the disk", path);
  fail(ErrorCode::kNotFound, "{}: is a link to {}, which is not on the disk", path,
       filesystem.link_target(link->inode));
}

void walk(FileSystem& filesystem, const File& top, const std::function<void(const File&)>& visit,
          const OnDamage& on_damage) {
  walk_from(filesystem, {top.path, top.inode.mount, top.inode.number}, visit, on_damage);
}

void walk(FileSystem& filesystem, const std::function<void(const File&)>& visit, const OnDamage& on_damage) {
  walk_from(filesystem, {"/", 0, kRootInode}, visit, on_damage);
}

std::vector<File> list(FileSystem& filesystem, const File& top, bool recursive) {
  if (!top.is_directory()) return {top};
  std::vector<File> files;
  if (recursive) {
    walk(filesystem, top, [&](const File& file) { files.push_back(file); });
    files.erase(files.begin());
    return files;
  }
  const auto& entries = with_context(
      top.path, [&]() -> auto& { return filesystem.entries(top.inode); });
  for (const DirectoryEntry& entry : entries) files.push_back(open_entry(filesystem, top, entry));
  return files;
}

}  // namespace aenv::inspect
