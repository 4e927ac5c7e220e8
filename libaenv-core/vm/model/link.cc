#include "vm/model/link.h"

#include "base/error.h"
#include "base/text.h"
#include "net/layout.h"
#include "net/policy.h"

namespace aenv::vm {

void serialize(Codec& codec, Link& link) {
  codec.required("name", link.name);
  codec.required("vm", link.vm);
  codec.defaulted("service", link.is_service);
}

std::string parse_link_name(std::string_view text) {
  const std::optional<std::string> name = net::canonical_name(text);
  if (!name) {
    fail(ErrorCode::kUsage,
         "'{}' is not a host name; use letters, digits, '-', '_' and '.', and not only digits",
         printable(text));
  }
  if (*name == "localhost" || name->ends_with(".localhost") || *name == net::layout::kHostName)
    fail(ErrorCode::kUsage, "'{}' has another meaning in every guest; choose another name", *name);
  return *name;
}

}  // namespace aenv::vm
