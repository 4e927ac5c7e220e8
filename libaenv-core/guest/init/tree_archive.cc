#include "guest/init/tree_archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "guest/archive/extractor.h"

namespace aenv::guest {
namespace {

constexpr std::string_view kTop = "tree";
constexpr la_int64_t kHoleUnitBytes = 4096;
constexpr size_t kBlockBytes = 64 * kKiB;

using Archive = std::unique_ptr<archive, int (*)(archive*)>;
using Entry = std::unique_ptr<archive_entry, void (*)(archive_entry*)>;

// libarchive warns of names that are not ASCII, and then keeps their bytes as they are, which is what we
// want.
void check(archive* from, la_ssize_t result, std::string_view what, la_ssize_t worst = ARCHIVE_WARN) {
  if (result >= worst) return;
  if (archive_errno(from) > 0 && archive_errno(from) != EILSEQ) throw system_error(archive_errno(from), what);
  const char* message = archive_error_string(from);
  fail(ErrorCode::kFailed, "{}: {}", what, message != nullptr ? message : "the copy was cut short");
}

void pack_content(const std::string& path, int64_t size_bytes, archive* writer) {
  const UniqueFd file = open_file(path, O_RDONLY | O_NOFOLLOW);
  std::vector<std::byte> buffer(kBlockBytes);
  for (auto left = static_cast<uint64_t>(size_bytes); left > 0;) {
    const size_t count =
        read_some(file.get(), std::span(buffer).first(std::min<uint64_t>(left, buffer.size())), path);
    if (count == 0) fail(ErrorCode::kFailed, "{} shrank while it was being copied", path);
    check(writer, archive_write_data(writer, buffer.data(), count), path, 0);
    left -= count;
  }
}

void pack_entry(archive* writer, archive_entry* entry, const std::string& path) {
  const bool has_content =
      archive_entry_filetype(entry) == AE_IFREG && archive_entry_hardlink(entry) == nullptr;
  // Files in /proc and /sys give their size as 0 or one page, whatever they hold. So a small file is read
  // whole to learn its size.
  const bool small = has_content && archive_entry_size(entry) <= kHoleUnitBytes;
  const std::string content = small ? read_file(path) : "";
  if (small) archive_entry_set_size(entry, static_cast<la_int64_t>(content.size()));
  check(writer, archive_write_header(writer, entry), path);
  if (!content.empty()) check(writer, archive_write_data(writer, content.data(), content.size()), path, 0);
  if (has_content && !small) pack_content(path, archive_entry_size(entry), writer);
}

bool names_folder(const Path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

ExtractOptions options_for(const std::optional<Account>& owner, const DiskReserve& reserve) {
  if (!owner) return {.check_space = keep_reserve(reserve)};
  return {.links = Links::kFollowBeneath, .privileged = true, .owner = Owner{owner->uid, owner->gid}};
}

// The entry that describes the tree itself.
const TarHeader& read_top(Extractor& archive) {
  const TarHeader* top = archive.next();
  if (top == nullptr || top->hard_link || (top->name != kTop && top->name != std::string(kTop) + "/"))
    fail(ErrorCode::kDamaged, "the copy does not begin with the file or folder that was asked for");
  return *top;
}

void expect_end(Extractor& archive) {
  if (archive.next() != nullptr) fail(ErrorCode::kDamaged, "the copy has more than the one file");
}

std::string path_in_tree(std::string_view name) {
  if (!name.starts_with(std::string(kTop) + "/"))
    fail(ErrorCode::kDamaged, "'{}' is outside the tree that is being copied", printable(name));
  return "." + std::string(name.substr(kTop.size()));
}

// Unpacks the tree as `name` in the extractor's root. With the name ".", a folder's entries go into the root,
// which keeps its own mode.
void place_tree(Extractor& archive, const TarHeader& top, const std::string& name) {
  if (!top.is_folder()) {
    archive.place(name);
    return expect_end(archive);
  }
  if (name != ".") {
    archive.narrow_root(name);
    archive.place(".");
  }
  while (const TarHeader* entry = archive.next()) {
    const std::string path = path_in_tree(entry->name);
    if (Path(path).lexically_normal() == ".") fail(ErrorCode::kDamaged, "the copy describes its top twice");
    archive.place(path, entry->hard_link ? path_in_tree(*entry->hard_link) : "");
  }
  archive.finish();
}

// Writes the archive's one file to `path`, which errors call `destination`. Opening truncates, so `path` is
// opened only once the archive is known to hold a file.
void write_through(Extractor& archive, const TarHeader& top, const Path& path, const Path& destination) {
  if (!top.has_content()) {
    fail(ErrorCode::kFailed, "{} is not a folder, and only a file can be written through it",
         destination.native());
  }
  const UniqueFd output(::open(path.c_str(), O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC));
  if (!output) fail_errno("writing through {}", destination.native());
  archive.write_content_to(output.get(), destination.native());
  expect_end(archive);
}

}  // namespace

void pack_tree(const Path& source, int output) {
  struct stat status {};
  if (::lstat(source.c_str(), &status) != 0) fail_errno("{}", source.native());
  const Archive disk(archive_read_disk_new(), &archive_read_free);
  archive_read_disk_set_behavior(disk.get(), ARCHIVE_READDISK_NO_XATTR | ARCHIVE_READDISK_NO_ACL |
                                                 ARCHIVE_READDISK_NO_FFLAGS | ARCHIVE_READDISK_NO_SPARSE);
  check(disk.get(), archive_read_disk_open(disk.get(), source.c_str()), source.native());
  const Archive writer(archive_write_new(), &archive_write_free);
  // After an error the writer is marked as failed. Closing it normally would add the end marker, and make a
  // truncated archive look whole.
  ScopeExit abandon([&] { archive_write_fail(writer.get()); });
  archive_write_set_format_pax(writer.get());
  archive_write_set_bytes_per_block(writer.get(), kBlockBytes);
  archive_write_set_bytes_in_last_block(writer.get(), 1);
  check(writer.get(), archive_write_open_fd(writer.get(), output), "stdout");
  const std::unique_ptr<archive_entry_linkresolver, void (*)(archive_entry_linkresolver*)> links(
      archive_entry_linkresolver_new(), &archive_entry_linkresolver_free);
  archive_entry_linkresolver_set_strategy(links.get(), archive_format(writer.get()));

  std::string top;
  const Entry owned(archive_entry_new(), &archive_entry_free);
  for (int result = 0; (result = archive_read_next_header2(disk.get(), owned.get())) != ARCHIVE_EOF;) {
    archive_entry* entry = owned.get();
    const std::string path =
        archive_entry_pathname(entry) != nullptr ? archive_entry_pathname(entry) : source.native();
    check(disk.get(), result, path, ARCHIVE_OK);
    archive_read_disk_descend(disk.get());
    if (archive_entry_filetype(entry) == AE_IFSOCK) continue;  // a copied socket would be useless
    if (top.empty()) top = path;
    const std::string_view rest = std::string_view(path).substr(top.size());
    archive_entry_copy_pathname(
        entry, fmt::format("{}{}{}", kTop, rest.empty() || rest[0] == '/' ? "" : "/", rest).c_str());
    archive_entry* spare = nullptr;
    archive_entry_linkify(links.get(), &entry, &spare);
    pack_entry(writer.get(), entry, path);
  }
  check(writer.get(), archive_write_close(writer.get()), "stdout");
  abandon.dismiss();
}

void unpack_tree(int input, const Path& destination, const std::string& name,
                 const std::optional<Account>& owner, const DiskReserve& reserve) {
  Extractor archive(input, options_for(owner, reserve));
  const TarHeader& top = read_top(archive);
  if (names_folder(destination) || (!destination.has_filename() && !top.is_folder())) {
    archive.open_root(destination);
    return place_tree(archive, top, name);
  }
  const Path target = destination.has_filename() ? destination : destination.parent_path();
  struct stat present {};
  if (::lstat(target.c_str(), &present) == 0) {
    if (top.is_folder())
      fail(ErrorCode::kFailed, "{} is not a folder, and what is copied is", target.native());
    if (top.has_content() && !S_ISREG(present.st_mode)) return write_through(archive, top, target, target);
  }
  // If the link became the destination, the next copy there would be written through it, to a path that the
  // guest chose.
  if (!owner && S_ISLNK(top.mode)) {
    fail(ErrorCode::kFailed,
         "what is copied is a symbolic link to {}, which may not become the destination itself; copy what it "
         "points to, or copy the link into a folder",
         printable(top.link_target));
  }
  archive.open_root(target.has_parent_path() ? target.parent_path() : ".");
  place_tree(archive, top, target.filename());
}

void unpack_tree_into(int input, const Path& folder, const std::string& name, const DiskReserve& reserve) {
  Extractor archive(input, options_for(std::nullopt, reserve));
  const TarHeader& top = read_top(archive);
  archive.open_root(folder);
  place_tree(archive, top, name);
}

void unpack_file_through(int input, int handle, const Path& destination, const DiskReserve& reserve) {
  Extractor archive(input, options_for(std::nullopt, reserve));
  write_through(archive, read_top(archive), fd_path(handle), destination);
}

}  // namespace aenv::guest
