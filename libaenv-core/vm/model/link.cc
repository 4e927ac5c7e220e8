#include "vm/model/link.h"

#include "vm/model/spec.h"

namespace aenv::vm {

void serialize(Codec& codec, Link& link) {
  codec.required("name", link.name);
  codec.required("vm", link.vm);
  codec.defaulted("service", link.is_service);
}

std::string parse_link_name(std::string_view text) { return parse_hostname(text); }

}  // namespace aenv::vm
