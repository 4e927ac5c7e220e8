#pragma once

#include "storage/store/catalog.h"

namespace aenv::image {

// Throws kDenied, with the remedy, if the record comes from a VM that was given secrets. Every way from the
// store to a repository calls this, unless the user has said that secrets may go there.
void refuse_if_may_hold_secrets(const store::Entry& entry, std::string_view remedy);

}  // namespace aenv::image
