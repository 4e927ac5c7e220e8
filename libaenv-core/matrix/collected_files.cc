#include "matrix/collected_files.h"

#include <functional>

#include "base/error.h"
#include "base/random.h"

namespace aenv::matrix {
namespace {

namespace stdfs = std::filesystem;

struct Masking {
  const SecretMask& mask;
  const DiskReserve& reserve;
  const std::stop_token& stop;
};

// Passes the masked contents of a file to `take`, in chunks. Returns whether they differ from the file's own.
bool read_masked(const Path& path, const Masking& masking,
                 const std::function<void(std::string_view)>& take) {
  const UniqueFd file = open_file(path, O_RDONLY | O_NOFOLLOW);
  MaskedStream stream(masking.mask);
  std::string buffer(64 * kKiB, '\0');
  std::string unmatched;  // input that has not yet come out of the stream
  bool differs = false;
  for (size_t count = 1; count != 0;) {
    if (masking.stop.stop_requested()) fail(ErrorCode::kFailed, "interrupted");
    count = read_some(file.get(), std::as_writable_bytes(std::span(buffer)), path.native());
    const std::string_view chunk(buffer.data(), count);
    const std::string masked = count == 0 ? stream.finish() : stream.add(chunk);
    if (!differs) unmatched += chunk;
    differs = differs || !unmatched.starts_with(masked);
    unmatched.erase(0, masked.size());
    take(masked);
  }
  return differs || !unmatched.empty();
}

void mask_file(const Path& path, const Masking& masking) {
  if (!read_masked(path, masking, [](std::string_view /*chunk*/) {})) return;
  // The new file has no holes.
  masking.reserve.check(DiskSpace::of(path), size_of(path));
  AtomicFile replacement(path, 0600);
  read_masked(path, masking,
              [&](std::string_view chunk) { write_all(replacement.fd(), as_bytes(chunk), path.native()); });
  replacement.commit(Durability::kCrash);
}

void mask_contents(const Path& path, const Masking& masking) {
  const SecretMask& mask = masking.mask;
  const stdfs::file_status status = stdfs::symlink_status(path);
  if (stdfs::is_symlink(status)) {
    const std::string target = stdfs::read_symlink(path);
    if (mask.hide(target) == target) return;
    stdfs::remove(path);
    return stdfs::create_symlink(mask.hide(target), path);
  }
  // A file keeps the mode that it had in the guest, which may keep us from reading it.
  stdfs::permissions(path, stdfs::perms::owner_all, stdfs::perm_options::add);
  if (stdfs::is_regular_file(status)) mask_file(path, masking);
  if (stdfs::is_directory(status)) {
    const std::vector<Path> children{stdfs::directory_iterator(path), stdfs::directory_iterator()};
    for (const Path& child : children) {
      mask_contents(child, masking);
      std::string name = mask.hide(child.filename().native());
      if (name == child.filename()) continue;
      while (stdfs::exists(stdfs::symlink_status(path / name))) name += '*';
      rename_path(child, path / name);
    }
  }
  stdfs::permissions(path, status.permissions());
}

}  // namespace

std::string collected_name(const Path& path) {
  const Path normal = path.lexically_normal();
  const std::string name = (normal.has_filename() ? normal : normal.parent_path()).filename();
  if (normal == "/" || name == ".." || path.empty()) {
    fail(ErrorCode::kUsage, "'{}' does not end in the name of a file or folder", path.native());
  }
  return name == "." ? "workdir" : name;
}

bool make_room(const Path& folder, const Path& relative) {
  make_directories(folder);
  std::error_code ignored;  // making the folder or the copy reports any failure
  Path parent = folder;
  for (const Path& name : relative.parent_path()) {
    parent /= name;
    if (!stdfs::exists(stdfs::symlink_status(parent, ignored))) make_directories(parent);
    if (!stdfs::is_directory(stdfs::symlink_status(parent, ignored))) return false;
  }
  return !stdfs::exists(stdfs::symlink_status(folder / relative, ignored));
}

void make_removable(const Path& path) {
  std::error_code ignored;  // remove_tree reports any failure
  if (!stdfs::is_directory(stdfs::symlink_status(path, ignored))) return;
  stdfs::permissions(path, stdfs::perms::owner_all, stdfs::perm_options::add, ignored);
  for (const stdfs::directory_entry& entry : stdfs::directory_iterator(path, ignored))
    make_removable(entry.path());
}

StagingFolder::StagingFolder() {
  std::error_code error;
  const Path parent = stdfs::temp_directory_path(error);
  path_ = (error ? Path("/tmp") : parent) / ("aenv-collect-" + random_hex(16));
  make_directories(path_, 0700);
}

StagingFolder::~StagingFolder() {
  const ScopeExit remove([&] {
    make_removable(path_);
    remove_tree(path_);
  });
}

void StagingFolder::move_files_to(const Path& folder) const {
  if (!path_exists(files())) return;
  std::error_code error;
  stdfs::rename(files(), folder, error);
  if (error)
    stdfs::copy(files(), folder, stdfs::copy_options::recursive | stdfs::copy_options::copy_symlinks, error);
  if (error) throw system_error(error.value(), folder.native());
}

void mask_tree(const Path& path, const SecretMask& mask, const DiskReserve& reserve,
               const std::stop_token& stop) try {
  if (!mask.empty() && path_exists(path)) mask_contents(path, {mask, reserve, stop});
} catch (const stdfs::filesystem_error& error) {
  throw system_error(error.code().value(), "masking " + error.path1().native());
}

}  // namespace aenv::matrix
