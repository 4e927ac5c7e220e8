#pragma once

#include <string>
#include <vector>

#include "base/format.h"
#include "base/sha256.h"

namespace aenv::build {

// The digest of a sequence of values. Each value is hashed with its length, so different sequences never give
// the same bytes.
class Key {
 public:
  template <typename... Values>
  Key& add(const Values&... values) {
    (add_one(values), ...);
    return *this;
  }
  // Returns the digest. Call this only once.
  Digest finish() { return hash_.finish(); }

 private:
  void add_one(const Digest& digest) { hash_.update(digest.bytes()); }
  void add_one(const std::vector<std::string>& texts) {
    add_one(texts.size());
    for (const std::string& text : texts) add_one(text);
  }
  template <typename Value>
  void add_one(const Value& value) {
    const std::string text = fmt::format("{}", value);
    hash_.update(as_bytes(fmt::format("{}:{}", text.size(), text)));
  }

  Sha256 hash_;
};

}  // namespace aenv::build
