#pragma once

// The secrets that a user gives to a build or to a command in a guest.

#include <map>
#include <string>
#include <vector>

#include "base/file.h"

namespace aenv {

class Codec;

struct Secret {
  std::string value;
  bool may_be_stored = false;  // it may be written to a disk that is saved
};
// The key is the secret's ID.
using Secrets = std::map<std::string, Secret>;

void serialize(Codec& codec, Secret& secret);

// Loads the secret that "id=ID[,src=FILE|,env=VARIABLE][,store]" describes, and returns it with its ID. Text
// of any other form is kUsage.
std::pair<std::string, Secret> load_secret(std::string_view description);

// Whether the file contains the secret, ignoring white space around the secret. This is always false for a
// secret so short that it could occur by chance.
bool holds_secret(const Path& file, const Secret& secret);

// The values that must be blanked on a disk before it is saved.
std::vector<std::string> values_to_blank(const Secrets& secrets);

}  // namespace aenv
