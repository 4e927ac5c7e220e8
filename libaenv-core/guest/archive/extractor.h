#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/disk_reserve.h"
#include "base/file.h"
#include "guest/archive/beneath.h"
#include "guest/archive/tar_stream.h"

// Every archive that is unpacked onto a filesystem goes through the Extractor, on the host or in a guest.
//
// The caller chooses a root folder and, for each entry, a path beneath it. The kernel resolves the folder
// that holds the entry beneath that root, and the last component is never followed, so neither the archive
// nor a link that was there before or appears meanwhile can lead outside. A file that exists is replaced and
// not rewritten, so its other hard links keep their content.
namespace aenv::guest {

struct Owner {
  uid_t uid = 0;
  gid_t gid = 0;
};

// Called before `size_bytes` bytes are written to the filesystem of `fd`. It may throw to stop the copy.
using SpaceCheck = std::function<void(int fd, uint64_t size_bytes)>;

// A SpaceCheck that keeps the disk's reserve free. It looks at the disk only after every few MiB, so a small
// copy, such as the log that explains a full disk, is never refused.
SpaceCheck keep_reserve(const DiskReserve& reserve);

// The defaults suit an untrusted archive.
struct ExtractOptions {
  std::string what = "the copy";  // names the archive in errors
  TarStream::Compression compression = TarStream::Compression::kNone;
  // With kFollowBeneath, a link to a folder, such as /lib -> usr/lib, is kept, and the archive's entries
  // under it go into the folder that it leads to.
  Links links = Links::kRefuse;
  // Keeps owners, set-ID bits, devices and extended attributes. This is for root in a guest.
  bool privileged = false;
  // The owner of everything that is created, parent folders included, in place of the archive's owners. It
  // needs `privileged`.
  std::optional<Owner> owner;
  // Lets an entry take the place of a link, device, pipe or socket of another type. Otherwise that is an
  // error.
  bool replace_special_files = false;
  // Adds the permissions that the caller needs to read the tree and remove it.
  bool keep_accessible = false;
  uint64_t max_entries = 10'000'000;
  uint64_t max_total_bytes = 16 * kKiB * kGiB;  // the holes of sparse files count too
  SpaceCheck check_space;
};

class Extractor {
 public:
  static constexpr size_t kMaxDepth = 512;

  // Unpacks the tar archive that is read from `input`.
  Extractor(int input, ExtractOptions options);
  Extractor(std::unique_ptr<EntryStream> entries, ExtractOptions options);

  // Moves to the next entry, and returns null after the last. An entry that is not placed is skipped.
  const TarHeader* next();

  // Makes `folder` the root, and creates it and its parents if need be. This path is trusted, and its links
  // are followed.
  void open_root(const Path& folder);
  // Makes a folder beneath the root, which is created if need be, the new root.
  void narrow_root(std::string_view path);

  // Creates the current entry at `path` beneath the root, with any missing folders on the way. "." is the
  // root itself. For a hard link, `first_path` is where the file's first name was placed. A path that is
  // absolute or holds ".." is kDamaged. A folder never replaces a file, and only a folder may be placed where
  // a folder is.
  void place(std::string_view path, std::string_view first_path = {});
  // Creates a folder beneath the root that the archive does not describe, unless it is there.
  void make_folder(std::string_view path);
  // Removes a name beneath the root, if it is there. A folder that still has entries is kept.
  void remove(std::string_view path);
  // Writes the current entry's content to a descriptor instead, which may be a pipe or a device.
  void write_content_to(int output, const std::string& name);

  // Gives folders their modes and times, which must wait until their entries are in place.
  void finish();

 private:
  // A name in an open folder.
  struct Slot {
    UniqueFd folder;
    std::string name;
    std::string path;  // from the root
  };
  struct FolderAttributes {
    mode_t permissions = 0;
    timespec modified{};
  };

  [[nodiscard]] std::string checked_path(std::string_view path) const;
  [[nodiscard]] std::string shown(const std::string& path) const;
  [[noreturn]] void fail_at(const std::string& path) const;
  void count(uint64_t size_bytes);
  [[nodiscard]] mode_t permissions() const;
  [[nodiscard]] std::optional<Owner> owner() const;

  void make_trusted_folder(const Path& path) const;
  UniqueFd open_or_make_folder(const std::string& path);
  Slot open_slot(const std::string& path);
  void check_replaceable(const Slot& slot, mode_t present) const;

  void place_folder(const Slot& slot, std::optional<mode_t> present);
  void place_other(const Slot& slot, bool replacing, std::string_view first_path);
  void create_file(const Slot& slot, const std::string& name);
  void create_hard_link(const Slot& slot, const std::string& name, std::string_view first_path);
  void create_special_file(const Slot& slot, const std::string& name) const;
  void overwrite_mount_point(const Slot& slot, const std::string& draft) const;
  void set_owner_and_attributes(int file, const std::string& path) const;

  const ExtractOptions options_;
  std::unique_ptr<EntryStream> stream_;
  TarHeader entry_;
  UniqueFd root_;
  Path root_name_;
  // The folders whose modes and times `finish` has yet to set. They are sorted in reverse, so each comes
  // before its parent, whose final mode may forbid entering it.
  std::map<std::string, FolderAttributes, std::greater<>> unfinished_;
  uint64_t unfinished_bytes_ = 0;
  uint64_t entries_ = 0;
  uint64_t total_bytes_ = 0;
};

}  // namespace aenv::guest
