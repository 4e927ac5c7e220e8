#include "guest/init/podman.h"

#include "base/error.h"
#include "base/file.h"

namespace aenv::guest {
namespace {

std::vector<Path> podman_notes() {
  std::vector<Path> notes{"/run/libpod/alive"};
  for (const std::string& user : list_directory("/run/user"))
    notes.push_back(Path("/run/user") / user / "libpod/tmp/alive");
  for (const std::string& name : list_directory("/tmp")) {
    if (name.starts_with("storage-run-") || name.starts_with("podman-run-"))
      notes.push_back(Path("/tmp") / name / "libpod/tmp/alive");
  }
  return notes;
}

}  // namespace

void update_podman_boot_id(std::string_view old_id, std::string_view new_id) try {
  if (::access("/usr/bin/podman", F_OK) != 0 && ::access("/usr/local/bin/podman", F_OK) != 0) return;
  for (const Path& note : podman_notes()) {
    if (old_id.empty()) {
      ::unlink(note.c_str());
      continue;
    }
    const UniqueFd file(::open(note.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    std::string noted(old_id.size(), '\0');
    if (::pread(file.get(), noted.data(), noted.size(), 0) > 0 && noted == old_id)
      pwrite_all(file.get(), as_bytes(new_id), 0, note.native());
  }
} catch (const Error&) {
  // The VM must still start. podman names the remedy itself.
}

}  // namespace aenv::guest
