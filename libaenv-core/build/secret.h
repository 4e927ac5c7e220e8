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

// Loads the secret that "id=ID[,src=FILE|,env=VARIABLE][,store]" describes, and returns it with its ID. Text
// of any other form is kUsage.
std::pair<std::string, Secret> load_secret(std::string_view description);

// Whether the file contains the secret, ignoring white space around the secret. This is always false for a
// secret so short that it could occur by chance.
bool holds_secret(const Path& file, const Secret& secret);

// Replaces each line of a secret that occurs in `line` with "***". A secret's lines of only a few bytes are
// not hidden.
std::string hide_secrets(std::string line, const Secrets& secrets);

}  // namespace aenv::build
