#pragma once

#include <sys/stat.h>

#include <functional>
#include <optional>
#include <unordered_set>

#include "base/file.h"
#include "guest/archive/exclusions.h"
#include "guest/archive/packed.h"

// A listing describes every file of a tree, and takes one stat(2) for each. A sync compares two listings on
// the host, so that a guest does no more than list its side.
namespace aenv::guest {

// Enough for about twenty million files.
constexpr uint64_t kMaxListingBytes = kGiB;

// What a listing says of a file, besides its names.
struct FileStatus {
  mode_t mode = 0;
  uid_t uid = 0;
  gid_t gid = 0;
  int64_t modified_seconds = 0;
  uint32_t modified_nanoseconds = 0;
  // The rest is set only for a regular file.
  uint64_t size_bytes = 0;
  bool has_holes = false;
  bool has_other_names = false;
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t change_time_ns = 0;

  static FileStatus of(const struct stat& status);
  [[nodiscard]] timespec modified() const { return {modified_seconds, modified_nanoseconds}; }
  [[nodiscard]] bool has_size_and_time_of(const FileStatus& other) const;
  // Whether both describe one file, which nothing has changed in between.
  [[nodiscard]] bool is_unchanged_since(const FileStatus& earlier) const;
};

void pack_status(std::string& bytes, const FileStatus& status);
FileStatus unpack_status(Unpacker& bytes);

struct ListedEntry {
  std::string path;  // from the top of the tree, whose own path is empty
  FileStatus status;
  std::string link_target;
  std::string first_name;  // for a hard link, the path of the first entry that is the same file

  [[nodiscard]] bool is_folder() const { return S_ISDIR(status.mode); }
  [[nodiscard]] bool has_content() const { return S_ISREG(status.mode) && first_name.empty(); }
};

// Sorted by path, so the top comes first, and each folder comes before its entries.
using Listing = std::vector<ListedEntry>;

enum class ListingOf : uint8_t {
  // A link at the top is followed. A missing top, a socket and a device are errors.
  kSource,
  // As kSource, and a folder that gains or loses an entry during the listing is kRetry.
  kSteadySource,
  // A link at the top is followed only to a folder. A missing top gives an empty listing.
  kDestination,
};

struct ListOptions {
  ListingOf side = ListingOf::kSource;
  Exclusions exclusions;
  // If this is set, only the folders with these paths are entered.
  std::optional<std::unordered_set<std::string>> folders;
};

using ByteSink = std::function<void(ByteView)>;

// These list a file or a tree, in the packed form. Links in the tree are not followed.
void list_tree(const Path& top, const ListOptions& options, const ByteSink& sink);
std::string list_tree(const Path& top, const ListOptions& options);

// The bytes may come from a guest. They are kDamaged unless they describe a tree, with no path that could
// lead out of it. Entries that `exclusions` match are dropped, with all that is in them.
Listing unpack_listing(std::string_view bytes, const Exclusions& exclusions = {});

const ListedEntry* find_entry(const Listing& listing, std::string_view path);

// How errors name an entry.
std::string shown_path(const Path& top, const std::string& path);
// Throws kRetry.
[[noreturn]] void fail_changed(const Path& top, const std::string& path);

}  // namespace aenv::guest
