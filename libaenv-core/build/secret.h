#pragma once

#include <map>
#include <string>

#include "base/file.h"

namespace aenv::build {

struct Secret {
  std::string value;
  bool may_be_stored = false;  // a step may write it to the disk
};
using Secrets = std::map<std::string, Secret>;

// Reads what "id=ID[,src=FILE|,env=VARIABLE][,store]" names. Anything else is kUsage.
std::pair<std::string, Secret> load_secret(std::string_view description);

// Whether a file holds the secret, apart from white space at its ends. A secret that is short enough to occur
// by chance is never found.
bool holds_secret(const Path& file, const Secret& secret);

// Replaces each line of a secret that occurs in `line` with "***". Lines of only a few bytes are left as they
// are.
std::string hide_secrets(std::string line, const Secrets& secrets);

}  // namespace aenv::build
