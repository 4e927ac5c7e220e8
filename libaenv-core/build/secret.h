#pragma once

#include "base/secret.h"

namespace aenv::build {

using aenv::holds_secret;
using aenv::load_secret;
using aenv::Secret;
using aenv::Secrets;

}  // namespace aenv::build
