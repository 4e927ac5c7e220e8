#include "matrix/collected_files.h"

#include <functional>

#include "base/error.h"

namespace aenv::matrix {
namespace {

namespace stdfs = std::filesystem;

// Passes the masked contents of a file to `take`, in chunks. Returns whether they differ from the file's own.
bool read_masked(const Path& path, const SecretMask& mask,
                 const std::function<void(std::string_view)>& take) {
  const UniqueFd file = open_file(path, O_RDONLY | O_NOFOLLOW);
  MaskedStream stream(mask);
  std::string buffer(64 * kKiB, '\0');
  std::string unmatched;  // input that has not yet come out of the stream
  bool differs = false;
  for (size_t count = 1; count != 0;) {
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

void mask_file(const Path& path, const SecretMask& mask) {
  if (!read_masked(path, mask, [](std::string_view /*chunk*/) {})) return;
  AtomicFile replacement(path, 0600);
  read_masked(path, mask,
              [&](std::string_view chunk) { write_all(replacement.fd(), as_bytes(chunk), path.native()); });
  replacement.commit(Durability::kCrash);
}

void mask_contents(const Path& path, const SecretMask& mask) {
  const stdfs::file_status status = stdfs::symlink_status(path);
  if (stdfs::is_symlink(status)) {
    const std::string target = stdfs::read_symlink(path);
    if (mask.hide(target) == target) return;
    stdfs::remove(path);
    return stdfs::create_symlink(mask.hide(target), path);
  }
  // A file keeps the mode that it had in the guest, which may keep us from reading it.
  stdfs::permissions(path, stdfs::perms::owner_all, stdfs::perm_options::add);
  if (stdfs::is_regular_file(status)) mask_file(path, mask);
  if (stdfs::is_directory(status)) {
    const std::vector<Path> children{stdfs::directory_iterator(path), stdfs::directory_iterator()};
    for (const Path& child : children) {
      mask_contents(child, mask);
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

void mask_tree(const Path& path, const SecretMask& mask) try {
  if (!mask.empty() && path_exists(path)) mask_contents(path, mask);
} catch (const stdfs::filesystem_error& error) {
  throw system_error(error.code().value(), "masking " + error.path1().native());
}

}  // namespace aenv::matrix
