#include "image/oci/secret_guard.h"

#include "base/error.h"
#include "base/text.h"

namespace aenv::image {

void refuse_if_may_hold_secrets(const store::Entry& entry, std::string_view remedy) {
  std::set<std::string> ids = entry.record.secrets_on_disk;
  // A snapshot's list includes the secrets of its services.
  if (entry.record.guest) ids.insert(entry.record.guest->secrets.begin(), entry.record.guest->secrets.end());
  if (ids.empty()) return;
  fail(ErrorCode::kDenied, "the {} of {} {} may hold the secret{} '{}'; {}",
       entry.record.guest ? "memory" : "disk", entry.record.kind(), entry.id.short_hex(),
       ids.size() > 1 ? "s" : "", join({ids.begin(), ids.end()}, "', '"), remedy);
}

}  // namespace aenv::image
