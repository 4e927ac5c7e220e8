// Makes the disk of a --copy, as vm/ops/copy_disk.h describes. It is a separate program so that the commands
// which start VMs need not load libext2fs.

#include <cstdio>

#include "base/error.h"
#include "vm/ops/copy_layers.h"

namespace {

using namespace aenv;

constexpr int kRequestFd = 3;

// A root disk that cannot be read here, or that lacks the user, may still do once its guest runs. The guest
// is then sent the files, and reports what is really wrong.
std::optional<guest::Owner> owner_for(const vm::CopyDiskRequest& request) try {
  return vm::owner_if_vacant(request.root_layers, request.guest_path, request.user);
} catch (const Error&) {
  return std::nullopt;
}

vm::CopyDiskReply make_disk(const vm::CopyDiskRequest& request) {
  const auto owner = owner_for(request);
  if (!owner) return {};
  const vm::FolderToCopy folder{request.top, request.exclusions,
                                read_to_end(STDIN_FILENO, "the listing", guest::kMaxListingBytes)};
  return vm::make_copy_layers(folder, *owner,
                              {store::Store::open(request.state_directory), request.workspace_folder});
}

}  // namespace

int main() try {
  const auto request =
      from_json_text<vm::CopyDiskRequest>(read_to_end(kRequestFd, "the request", 64 * kMiB), "the request");
  write_all(STDOUT_FILENO, as_bytes(to_json_text(make_disk(request))), "stdout");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return exit_status_of(as_error(error).code());
}
