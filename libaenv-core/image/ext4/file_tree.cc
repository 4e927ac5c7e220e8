#include "image/ext4/file_tree.h"

#include <algorithm>
#include <list>

#include "base/error.h"
#include "base/text.h"

namespace aenv::image {
namespace {

constexpr int kMaxSymlinks = 40;
constexpr size_t kMaxOpenBytes = 48 * kMiB;
// Writing directories out no more often than this keeps the cost per entry bounded, whatever the order of the
// archive's entries.
constexpr size_t kMinEntriesBetweenWrites = 50'000;
constexpr size_t kBytesPerDirectory = 112;

size_t memory_for(std::string_view name) { return 96 + name.size(); }

}  // namespace

FileTree::FileTree(Ext4Inodes& inodes) : inodes_(inodes) {
  marks(kRoot) = kOurs;
  // e2fsck insists on this directory, so no whiteout removes it.
  const auto lost = find(kRoot, "lost+found");
  if (lost && lost->type == EXT2_FT_DIR) marks(lost->inode) = kOurs | kDescribed;
}

std::optional<InodeNumber> FileTree::find_directory(Components path) { return walk(path, WalkMode::kFind); }

InodeNumber FileTree::make_directories(Components path) { return walk(path, WalkMode::kCreate).value(); }

bool FileTree::leads_to_directory(Components path) { return walk(path, WalkMode::kProbe).has_value(); }

std::optional<InodeNumber> FileTree::walk(Components path, WalkMode mode) {
  std::vector<std::string_view> pending(path.rbegin(), path.rend());
  std::list<std::string> targets;
  InodeNumber current = kRoot;
  while (!pending.empty()) {
    const std::string_view name = pending.back();
    pending.pop_back();
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      current = open(current).content.parent;
      continue;
    }
    const auto entry = find(current, name);
    if (entry && entry->type == EXT2_FT_DIR) {
      current = entry->inode;
    } else if (entry && entry->type == EXT2_FT_SYMLINK) {
      if (targets.size() == kMaxSymlinks) {
        if (mode == WalkMode::kProbe) return std::nullopt;
        fail(ErrorCode::kDamaged, "too many levels of symbolic links");
      }
      const std::string& target = targets.emplace_back(inodes_.read_symlink(entry->inode));
      if (target.starts_with('/')) current = kRoot;
      const auto names = split(target, '/');
      pending.insert(pending.end(), names.rbegin(), names.rend());
    } else if (mode != WalkMode::kCreate) {
      return std::nullopt;
    } else if (entry && (marks(entry->inode) & kOurs) != 0) {
      fail(ErrorCode::kDamaged, "{} is not a directory", printable(name));
    } else {
      current = add_directory(current, name, {});
    }
  }
  return current;
}

std::optional<DirectoryEntry> FileTree::find(InodeNumber directory, std::string_view name) {
  const auto& entries = open(directory).content.entries;
  const auto entry = entries.find(name);
  if (entry == entries.end()) return std::nullopt;
  return entry->second;
}

void FileTree::put_directory(InodeNumber directory, std::string_view name, const FileAttributes& attributes) {
  const auto existing = find(directory, name);
  if (existing && existing->type == EXT2_FT_DIR) {
    set_directory_attributes(existing->inode, attributes);
  } else {
    const InodeNumber made = add_directory(directory, name, attributes);
    marks(made) |= kDescribed;
  }
}

void FileTree::set_directory_attributes(InodeNumber directory, const FileAttributes& attributes) {
  inodes_.replace_attributes(directory, attributes);
  mark_as_ours(directory);
  marks(directory) |= kDescribed;
}

InodeNumber FileTree::add_directory(InodeNumber parent, std::string_view name,
                                    const FileAttributes& attributes) {
  const InodeNumber made = inodes_.create_directory(attributes);
  open_[made] = {.content = {.parent = parent}, .changed = true};
  open_bytes_ += kBytesPerDirectory;
  marks(made) = kOurs | kOpaque;
  link(parent, name, {made, EXT2_FT_DIR});
  return made;
}

void FileTree::put_hard_link(InodeNumber directory, std::string_view name, DirectoryEntry target) {
  // Raise the link count first. The file or directory that the link replaces may hold the target's only other
  // name, and removing that name would free the target.
  inodes_.add_link(target.inode);
  link(directory, name, target);
  if ((marks(target.inode) & kOurs) == 0) our_links_.emplace(directory, name);
}

void FileTree::put_new_inode(InodeNumber directory, std::string_view name, DirectoryEntry entry) {
  marks(entry.inode) = kOurs;
  link(directory, name, entry);
}

void FileTree::link(InodeNumber directory, std::string_view name, DirectoryEntry entry) {
  if (name.size() > EXT2_NAME_LEN) fail(ErrorCode::kDamaged, "a name is longer than {} bytes", EXT2_NAME_LEN);
  remove(directory, name);
  OpenDirectory& parent = open(directory);
  parent.content.entries.emplace(name, entry);
  parent.changed = true;
  open_bytes_ += memory_for(name);
  last_changed_ = directory;
  mark_as_ours(directory);
}

void FileTree::remove(InodeNumber directory, std::string_view name) {
  OpenDirectory& parent = open(directory);
  const auto found = parent.content.entries.find(name);
  if (found == parent.content.entries.end()) return;
  std::vector<DirectoryEntry> doomed{found->second};
  parent.content.entries.erase(found);
  parent.changed = true;
  while (!doomed.empty()) {
    const DirectoryEntry entry = doomed.back();
    doomed.pop_back();
    if (entry.type == EXT2_FT_DIR) {
      for (const auto& child : open(entry.inode).content.entries) doomed.push_back(child.second);
      open_.erase(entry.inode);
    }
    inodes_.drop_link(entry.inode);
  }
}

std::optional<InodeNumber> FileTree::remove_if_lower(InodeNumber directory, std::string_view name) {
  const auto entry = find(directory, name);
  if (!entry || our_links_.contains({directory, std::string(name)})) return std::nullopt;
  const uint8_t marked = marks(entry->inode);
  if ((marked & kOurs) == 0) remove(directory, name);
  if ((marked & kOurs) == 0 || entry->type != EXT2_FT_DIR) return std::nullopt;
  // If the whiteout had come first in the archive, this directory would have been created anew with default
  // attributes. Give it those attributes, so that the order does not matter.
  if ((marked & kDescribed) == 0) inodes_.replace_attributes(entry->inode, {});
  return entry->inode;
}

void FileTree::white_out(InodeNumber directory, std::string_view name) {
  if (const auto kept = remove_if_lower(directory, name)) make_opaque(*kept);
}

void FileTree::make_opaque(InodeNumber directory) {
  std::vector<InodeNumber> pending{directory};
  while (!pending.empty()) {
    const InodeNumber current = pending.back();
    pending.pop_back();
    if ((marks(current) & kOpaque) != 0) continue;
    marks(current) |= kOpaque;
    const auto& entries = open(current).content.entries;
    for (auto next = entries.begin(); next != entries.end();) {
      const std::string name = (next++)->first;
      if (const auto kept = remove_if_lower(current, name)) pending.push_back(*kept);
    }
  }
}

void FileTree::mark_as_ours(InodeNumber directory) {
  for (; (marks(directory) & kOurs) == 0; directory = open(directory).content.parent)
    marks(directory) |= kOurs;
}

FileTree::OpenDirectory& FileTree::open(InodeNumber directory) {
  const auto found = open_.find(directory);
  if (found != open_.end()) return found->second;
  OpenDirectory& opened = open_[directory] = {.content = inodes_.read_directory(directory)};
  open_bytes_ += kBytesPerDirectory;
  for (const auto& entry : opened.content.entries) open_bytes_ += memory_for(entry.first);
  return opened;
}

uint8_t& FileTree::marks(InodeNumber inode) {
  if (inode >= marks_.size()) marks_.resize(size_t{inode} * 2);
  return marks_[inode];
}

void FileTree::limit_memory() {
  if (++entries_since_writing_ < kMinEntriesBetweenWrites || open_bytes_ < kMaxOpenBytes) return;
  // The directory that is being filled stays in memory, or a huge one would be written and read back again
  // and again.
  auto growing = open_.extract(last_changed_);
  write_directories();
  if (growing) open_.insert(std::move(growing));
}

void FileTree::write_directories() {
  std::vector<InodeNumber> changed;
  for (const auto& [number, directory] : open_) {
    if (directory.changed) changed.push_back(number);
  }
  std::sort(changed.begin(), changed.end());
  for (const InodeNumber number : changed) inodes_.write_directory(number, open_.at(number).content);
  open_.clear();
  open_bytes_ = 0;
  entries_since_writing_ = 0;
}

}  // namespace aenv::image
