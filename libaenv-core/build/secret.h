#pragma once

#include <map>
#include <string>
#include <vector>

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

// Hides secrets in lines of output. Each line of a secret is hidden by itself, unless it has only a few
// bytes.
class SecretMask {
 public:
  // The secrets must outlast the mask.
  explicit SecretMask(const Secrets& secrets);

  // Replaces each secret in `line` with "***".
  [[nodiscard]] std::string hide(std::string line) const;
  // Where to split `line` so that no secret is cut in two: at `offset`, or at the end of a secret that spans
  // it.
  [[nodiscard]] size_t split_point(std::string_view line, size_t offset) const;
  [[nodiscard]] size_t longest_bytes() const { return parts_.empty() ? 0 : parts_.front().size(); }

 private:
  std::vector<std::string_view> parts_;  // the longest first, since one secret may be a prefix of another
};

}  // namespace aenv::build
