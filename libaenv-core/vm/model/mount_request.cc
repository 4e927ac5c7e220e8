#include "vm/model/mount_request.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace aenv::vm {

MountRequest parse_mount(std::string_view text, std::string_view form) {
  std::string_view rest = text;
  const std::string mode = to_lower(rest.substr(rest.size() - std::min<size_t>(rest.size(), 3)));
  if (mode == ":ro" || mode == ":rw") rest.remove_suffix(mode.size());
  const size_t colon = rest.rfind(":/");
  if (colon == std::string_view::npos)
    fail(ErrorCode::kUsage, "'{}' is not {} with an absolute PATH", text, form);
  return {std::string(rest.substr(0, colon)), parse_mount_path(rest.substr(colon + 1)), mode == ":ro"};
}

std::string parse_mount_path(std::string_view text) {
  const Path path = Path(text).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

void check_one_writer(const MountRequest& volume, size_t vm_count) {
  if (!volume.read_only && vm_count > 1)
    fail(ErrorCode::kUsage, "the volume '{}' can have only one writer; add :ro to share it", volume.source);
}

void serialize(Codec& codec, MountRequest& mount) {
  codec.required("name", mount.source);
  codec.required("path", mount.mount_path);
  codec.required("read_only", mount.read_only);
}

}  // namespace aenv::vm
