#pragma once

#include "base/file.h"
#include "base/secret.h"

namespace aenv::build {

using aenv::load_secret;
using aenv::Secret;
using aenv::Secrets;

// Whether the file contains the secret, ignoring white space around the secret. This is always false for a
// secret so short that it could occur by chance.
bool holds_secret(const Path& file, const Secret& secret);

}  // namespace aenv::build
