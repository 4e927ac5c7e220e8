#pragma once

#include "image/repo/repository.h"

namespace aenv::repo {

// A repository of an OCI registry. Reads try its mirrors first.
std::unique_ptr<SharedRepository> open_registry(const Location& location, const NetworkOptions& options);

}  // namespace aenv::repo
