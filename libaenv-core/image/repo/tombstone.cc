#include "image/repo/tombstone.h"

#include "base/format.h"
#include "base/sha256.h"
#include "image/repo/oci.h"

namespace aenv::repo::tombstone {
namespace {

// A tar archive with no entries is two blocks of zeros.
constexpr size_t kEmptyTarBytes = 1024;

std::string descriptor(std::string_view type, const std::string& content) {
  return fmt::format(R"({{"mediaType":"{}","digest":"{}","size":{}}})", type, sha256(content).to_string(),
                     content.size());
}

}  // namespace

std::string manifest(std::string_view name) {
  return fmt::format(
      R"({{"schemaVersion":2,"mediaType":"{}","config":{},"layers":[{}],"annotations":{{"aenv.removed":"{}"}}}})",
      kOciManifestType, descriptor(kOciConfigType, config()), descriptor(kOciTarType, layer()), name);
}

std::string config() {
  return fmt::format(
      R"({{"architecture":"amd64","os":"linux","config":{{}},"history":[{{"created_by":"aenv-repo rm"}}],)"
      R"("rootfs":{{"type":"layers","diff_ids":["{}"]}}}})",
      sha256(layer()).to_string());
}

std::string layer() {
  std::string zeros(kEmptyTarBytes, '\0');
  return zeros;
}

}  // namespace aenv::repo::tombstone
