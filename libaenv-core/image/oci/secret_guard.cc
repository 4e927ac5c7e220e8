#include "image/oci/secret_guard.h"

#include "base/error.h"
#include "base/text.h"

namespace aenv::image {
namespace {

void add_secret_ids(const store::Record& record, std::set<std::string>& ids) {
  if (record.guest) ids.insert(record.guest->secrets.begin(), record.guest->secrets.end());
}

}  // namespace

void refuse_if_may_hold_secrets(const store::Entry& entry, std::string_view remedy) {
  std::set<std::string> ids;
  add_secret_ids(entry.record, ids);
  for (const store::SavedService& service : entry.record.services) add_secret_ids(service.record, ids);
  if (ids.empty()) return;
  fail(ErrorCode::kDenied, "the {} of {} {} may hold the secret{} '{}'; {}",
       entry.record.guest ? "memory" : "disk", entry.record.kind(), entry.id.short_hex(),
       ids.size() > 1 ? "s" : "", join({ids.begin(), ids.end()}, "', '"), remedy);
}

}  // namespace aenv::image
