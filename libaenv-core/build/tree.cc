#include "build/tree.h"

#include <linux/capability.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "image/inspect/filesystem.h"

namespace aenv::build {
namespace {

constexpr int kMaxLinks = 40;
constexpr const char* kCapabilities = "security.capability";

class HostFile final : public image::Stream {
 public:
  explicit HostFile(const Path& path)
      : name_(path), fd_(open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK)) {}
  size_t read(MutableBytes buffer) override { return read_up_to(fd_.get(), buffer, name_); }

 private:
  std::string name_;
  UniqueFd fd_;
};

class Context final : public Tree {
 public:
  Context(Path folder, IgnoreRules ignored, const Path& state_folder)
      : folder_(std::move(folder)), ignored_(std::move(ignored)) {
    struct stat status {};
    if (::stat(state_folder.c_str(), &status) == 0) state_inode_ = {status.st_dev, status.st_ino};
  }

  TreeEntry root() override {
    auto node = describe("");
    if (!node) fail(ErrorCode::kNotFound, "the context {} is not a folder", folder_.native());
    return std::move(*node);
  }

  std::vector<std::string> names(const TreeEntry& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder_ / folder.path, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) throw system_error(error.value(), (folder_ / folder.path).native());
    std::ranges::sort(names);
    return names;
  }

  std::optional<TreeEntry> child(const TreeEntry& folder, const std::string& name) override {
    std::optional<Entry> entry = find(folder, name);
    if (!entry || (entry->ignored && !shows_anything(entry->node))) return std::nullopt;
    return std::move(entry->node);
  }

  image::StreamPtr open(const TreeEntry& file) override {
    return std::make_unique<HostFile>(folder_ / file.path);
  }

  // Of a host file's extended attributes, BuildKit's images keep only the capabilities. The others, such as
  // labels and access lists, describe the host.
  std::map<std::string, std::string> attributes(const TreeEntry& node) override {
    if (!S_ISREG(node.mode)) return {};
    const Path path = folder_ / node.path;
    std::array<char, XATTR_CAPS_SZ> value{};
    const ssize_t size = ::lgetxattr(path.c_str(), kCapabilities, value.data(), value.size());
    if (size >= 0) return {{kCapabilities, std::string(value.data(), static_cast<size_t>(size))}};
    if (errno != ENODATA && errno != EOPNOTSUPP) fail_errno("reading the capabilities of {}", path.native());
    return {};
  }

  [[nodiscard]] std::string explain_absence(const std::string& path) const override {
    return ignored_.ignores(path) ? "is left out by .dockerignore"
                                  : "is not in the context " + folder_.native();
  }

 private:
  struct Entry {
    TreeEntry node;
    bool ignored = false;  // true for an ignored folder in which an exception may still match something
  };

  std::optional<Entry> find(const TreeEntry& folder, const std::string& name) {
    if (evaluated_folder_ != folder.path) {
      folder_verdict_ = ignored_.evaluate(folder.path);
      evaluated_folder_ = folder.path;
    }
    const IgnoreRules::Verdict verdict = ignored_.evaluate(folder_verdict_, name);
    if (verdict.ignored && !ignored_.may_except_below(verdict)) return std::nullopt;
    std::optional<TreeEntry> node = describe(join_path(folder.path, name));
    if (!node || S_ISSOCK(node->mode) || node->inode == state_inode_) return std::nullopt;
    if (verdict.ignored && !node->is_folder()) return std::nullopt;
    return Entry{std::move(*node), verdict.ignored};
  }

  // Whether an exception pattern re-includes anything inside this ignored folder.
  bool shows_anything(const TreeEntry& top) {
    if (showing_.contains(top.path)) return true;
    for (std::vector<TreeEntry> pending{top}; !pending.empty();) {
      const TreeEntry folder = std::move(pending.back());
      pending.pop_back();
      for (const std::string& name : names(folder)) {
        std::optional<Entry> entry = find(folder, name);
        if (entry && entry->ignored) pending.push_back(std::move(entry->node));
        if (!entry || entry->ignored) continue;
        // Remember the answer for each folder from `top` down to this one. Otherwise a deep folder would be
        // searched again for each of its ancestors.
        for (size_t end = folder.path.size(); end != std::string::npos && end >= top.path.size();
             end = folder.path.rfind('/', end - 1)) {
          showing_.insert(folder.path.substr(0, end));
        }
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] std::optional<TreeEntry> describe(const std::string& path) const {
    // The root's path gets a trailing slash here, so lstat follows it if the context is a symlink.
    const Path full = folder_ / path;
    check_limit(full.native().size(), kMaxPathBytes, "bytes in a path of the context");
    struct stat status {};
    if (::lstat(full.c_str(), &status) != 0) {
      if (errno != ENOENT && errno != ENOTDIR) fail_errno("{}", full.native());
      return std::nullopt;
    }
    return TreeEntry{
        .path = path,
        .mode = status.st_mode,
        .size_bytes = S_ISREG(status.st_mode) ? static_cast<uint64_t>(status.st_size) : 0,
        .modified = status.st_mtim,
        .changed = status.st_ctim,
        .special_device = status.st_rdev,
        .inode = {status.st_dev, status.st_ino},
        .links = status.st_nlink,
        .link_target = S_ISLNK(status.st_mode) ? std::filesystem::read_symlink(full).native() : ""};
  }

  const Path folder_;
  const IgnoreRules ignored_;
  std::pair<uint64_t, uint64_t> state_inode_;
  std::optional<std::string> evaluated_folder_;
  IgnoreRules::Verdict folder_verdict_;
  std::set<std::string> showing_;  // ignored folders that were found to hold an exception
};

class DiskFile final : public image::Stream {
 public:
  DiskFile(inspect::FileSystem& filesystem, const inspect::Inode& inode)
      : filesystem_(filesystem), placement_(filesystem.placement(inode)), size_bytes_(inode.size_bytes) {}

  size_t read(MutableBytes buffer) override {
    const size_t count = std::min<uint64_t>(buffer.size(), size_bytes_ - offset_bytes_);
    filesystem_.read(placement_, offset_bytes_, buffer.first(count));
    offset_bytes_ += count;
    return count;
  }

 private:
  inspect::FileSystem& filesystem_;
  const inspect::FileLayout placement_;
  const uint64_t size_bytes_;
  uint64_t offset_bytes_ = 0;
};

class Disk final : public Tree {
 public:
  Disk(const std::vector<Path>& layers, std::string label)
      : filesystem_(layer::Stack::open(layers)), label_(std::move(label)) {}

  TreeEntry root() override { return describe("", inspect::kRootInode); }

  std::vector<std::string> names(const TreeEntry& folder) override {
    std::vector<std::string> names;
    for (const inspect::DirectoryEntry& entry : filesystem_.entries(inode_of(folder)))
      names.push_back(entry.name);
    return names;
  }

  std::optional<TreeEntry> child(const TreeEntry& folder, const std::string& name) override {
    const auto& entries = filesystem_.entries(inode_of(folder));
    const auto entry = std::ranges::lower_bound(entries, name, {}, &inspect::DirectoryEntry::name);
    const std::string path = join_path(folder.path, name);
    if (entry == entries.end() || entry->name != name || path == "lost+found") return std::nullopt;
    // This limit also stops an endless walk on a damaged disk, where a folder may contain itself.
    if (path.size() > PATH_MAX) fail(ErrorCode::kDamaged, "{} has a path of over {} bytes", label_, PATH_MAX);
    TreeEntry node = describe(path, entry->inode);
    return S_ISSOCK(node.mode) ? std::nullopt : std::optional(std::move(node));
  }

  image::StreamPtr open(const TreeEntry& file) override {
    return std::make_unique<DiskFile>(filesystem_, inode_of(file));
  }

  std::map<std::string, std::string> attributes(const TreeEntry& node) override {
    return filesystem_.attributes(inode_of(node));
  }

  [[nodiscard]] std::string explain_absence(const std::string& /*path*/) const override {
    return "is not in " + label_;
  }

 private:
  inspect::Inode inode_of(const TreeEntry& node) {
    return filesystem_.inode(static_cast<inspect::InodeNumber>(node.inode.second));
  }

  TreeEntry describe(const std::string& path, inspect::InodeNumber number) {
    // In the order of inspect::FileType.
    constexpr std::array<mode_t, 7> kTypes{S_IFREG, S_IFDIR, S_IFLNK, S_IFCHR, S_IFBLK, S_IFIFO, S_IFSOCK};
    const inspect::Inode inode = filesystem_.inode(number);
    const mode_t type = kTypes.at(static_cast<size_t>(inode.type));
    return {.path = path,
            .mode = type | inode.permissions,
            .uid = inode.uid,
            .gid = inode.gid,
            .size_bytes = type == S_IFREG ? inode.size_bytes : 0,
            .modified = {inode.modified_seconds, inode.modified_nanoseconds},
            .special_device = makedev(inode.device_major, inode.device_minor),
            .inode = {0, number},
            .links = inode.links,
            .link_target = type == S_IFLNK ? filesystem_.link_target(inode) : ""};
  }

  inspect::FileSystem filesystem_;
  const std::string label_;
};

}  // namespace

std::unique_ptr<Tree> open_context(const Path& folder, IgnoreRules ignored, const Path& state_folder) {
  return std::make_unique<Context>(folder, std::move(ignored), state_folder);
}

std::unique_ptr<Tree> open_disk(const std::vector<Path>& layers, std::string label) {
  return std::make_unique<Disk>(layers, std::move(label));
}

std::optional<TreeEntry> resolve(Tree& tree, std::string_view path) {
  std::vector<std::string> pending;
  const auto push = [&](std::string_view more) {
    const std::vector<std::string_view> names = split(more, '/');
    pending.insert(pending.end(), names.rbegin(), names.rend());
  };
  push(path);
  std::vector<TreeEntry> trail{tree.root()};
  for (int links = 0; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (name == ".." && trail.size() > 1) trail.pop_back();
    if (name.empty() || name == "." || name == "..") continue;
    std::optional<TreeEntry> node = trail.back().is_folder() ? tree.child(trail.back(), name) : std::nullopt;
    if (!node) return std::nullopt;
    if (!S_ISLNK(node->mode)) {
      trail.push_back(std::move(*node));
      continue;
    }
    if (++links > kMaxLinks) throw system_error(ELOOP, path);
    if (node->link_target.starts_with('/')) trail.resize(1);
    push(node->link_target);
  }
  return std::move(trail.back());
}

std::string join_path(std::string_view folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || name.empty() ? "" : "/", name);
}

}  // namespace aenv::build
