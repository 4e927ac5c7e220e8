#include "image/ext4/folder_layer.h"

#include <future>

#include "base/text.h"
#include "guest/archive/listed_file.h"
#include "image/ext4/file_tree.h"

namespace aenv::image {
namespace {

using guest::ListedEntry;

constexpr uint64_t kMaxReadAheadFileBytes = 256 * kKiB;
constexpr uint64_t kReadAheadBytes = 2 * kMiB;

// Opening and reading many small files takes about as long as storing them. So another thread reads the next
// batch of them while this one is stored.
class ReadAhead {
 public:
  ReadAhead(const Path& top, const guest::Listing& entries) : top_(top), entries_(entries) { begin_batch(); }

  static bool reads(const ListedEntry& entry) {
    return entry.has_content() && !entry.status.has_holes && entry.status.size_bytes > 0 &&
           entry.status.size_bytes <= kMaxReadAheadFileBytes;
  }

  // Call this for each entry that `reads` accepts, in order. The result is valid until the next call.
  ByteView take(const ListedEntry& entry) {
    if (unused_.empty()) {
      const size_t size = batch_.get();
      std::swap(in_use_, being_filled_);
      unused_ = ByteView(in_use_).first(size);
      begin_batch();
    }
    return std::exchange(unused_, unused_.subspan(entry.status.size_bytes)).first(entry.status.size_bytes);
  }

 private:
  void begin_batch() {
    batch_ = std::async(std::launch::async, [this] {
      being_filled_.resize(kReadAheadBytes);
      size_t size = 0;
      for (; next_ < entries_.size(); ++next_) {
        const ListedEntry& entry = entries_[next_];
        if (!reads(entry)) continue;
        if (size + entry.status.size_bytes > being_filled_.size()) break;
        guest::ListedFile file(top_, entry);
        while (const auto piece = file.next_piece(MutableBytes(being_filled_).subspan(size)))
          size += piece->bytes.size();
      }
      return size;
    });
  }

  const Path& top_;
  const guest::Listing& entries_;
  size_t next_ = 0;
  std::vector<std::byte> being_filled_;
  std::vector<std::byte> in_use_;
  ByteView unused_;
  std::future<size_t> batch_;  // last, so that its thread ends before the other members do
};

class FolderWriter {
 public:
  FolderWriter(const Path& top, const guest::SyncPlan& plan, guest::Owner owner, LayerDevice& device)
      : top_(top),
        plan_(plan),
        owner_(owner),
        read_ahead_(top, plan.entries),
        inodes_(device),
        tree_(inodes_) {}

  void run(bool is_new) {
    if (is_new) tree_.remove(FileTree::kRoot, "lost+found");
    for (const std::string& path : plan_.removals) {
      const Name name = locate(path);
      tree_.remove(name.folder, name.name);
    }
    last_folder_.reset();
    for (const ListedEntry& entry : plan_.entries) {
      place(entry);
      tree_.limit_memory();
    }
    tree_.write_directories();
    inodes_.finish();
  }

 private:
  struct Name {
    InodeNumber folder;
    std::string_view name;
  };

  Name locate(std::string_view path) {
    const std::string_view folder = path.substr(0, path.rfind('/') + 1);
    if (!last_folder_ || last_folder_->name != folder) {
      const auto found = tree_.find_directory(split(folder, '/'));
      if (!found) fail_missing(folder);
      last_folder_ = {*found, folder};
    }
    return {last_folder_->folder, path.substr(folder.size())};
  }

  [[noreturn]] static void fail_missing(std::string_view path) {
    fail(ErrorCode::kDamaged, "the earlier copy lacks {}", printable(path));
  }

  void place(const ListedEntry& entry) {
    const timespec time = entry.status.modified();
    const FileAttributes attributes{entry.status.mode, owner_.uid, owner_.gid, time, time};
    if (entry.path.empty()) return tree_.set_directory_attributes(FileTree::kRoot, attributes);
    const auto [folder, name] = locate(entry.path);
    if (entry.is_folder()) {
      tree_.put_directory(folder, name, attributes);
    } else if (entry.has_content()) {
      tree_.put_new_inode(folder, name, {create_file(entry, attributes), EXT2_FT_REG_FILE});
    } else if (S_ISLNK(attributes.mode)) {
      tree_.put_new_inode(folder, name,
                          {inodes_.create_symlink(attributes, entry.link_target), EXT2_FT_SYMLINK});
    } else if (S_ISFIFO(attributes.mode)) {
      tree_.put_new_inode(folder, name, {inodes_.create_special(attributes, 0, 0), EXT2_FT_FIFO});
    } else {
      const Name first = locate(entry.first_name);
      const auto target = tree_.find(first.folder, first.name);
      if (!target) fail_missing(entry.first_name);
      tree_.put_hard_link(folder, name, *target);
    }
  }

  InodeNumber create_file(const ListedEntry& entry, const FileAttributes& attributes) {
    const uint64_t size_bytes = entry.status.size_bytes;
    if (ReadAhead::reads(entry)) {
      std::optional whole = FilePiece{0, read_ahead_.take(entry)};
      return inodes_.create_file(attributes, size_bytes, [&] { return std::exchange(whole, std::nullopt); });
    }
    buffer_.resize(kMaxReadAheadFileBytes);
    guest::ListedFile file(top_, entry);
    return inodes_.create_file(attributes, size_bytes, [&]() -> std::optional<FilePiece> {
      const auto piece = file.next_piece(buffer_);
      if (!piece) return std::nullopt;
      return FilePiece{piece->offset_bytes, piece->bytes};
    });
  }

  const Path& top_;
  const guest::SyncPlan& plan_;
  const guest::Owner owner_;
  ReadAhead read_ahead_;
  Ext4Inodes inodes_;
  FileTree tree_;
  std::optional<Name> last_folder_;  // the folder that was last found, with its path
  std::vector<std::byte> buffer_;
};

}  // namespace

uint64_t folder_disk_bytes(const guest::Listing& listing) {
  // A disk has one inode for each 16 KiB.
  constexpr uint64_t kBytesPerEntry = 16 * kKiB;
  uint64_t used_bytes = 0;
  for (const ListedEntry& entry : listing)
    used_bytes = std::min(used_bytes + kBytesPerEntry + (entry.has_content() ? entry.status.size_bytes : 0),
                          kMaxDiskBytes);
  return std::min(round_up(4 * used_bytes, kDefaultDiskBytes), kMaxDiskBytes);
}

void write_folder_layer(const Path& top, const guest::SyncPlan& plan, guest::Owner owner,
                        const layer::Stack& below, uint64_t size_bytes, layer::LayerWriter& writer,
                        const Path& scratch_folder) {
  LayerDevice device(below, writer, scratch_folder);
  const bool is_new = below.layers().empty();
  if (is_new) format_ext4(device, size_bytes);
  FolderWriter(top, plan, owner, device).run(is_new);
  device.finish();
}

}  // namespace aenv::image
