#pragma once

#include <memory>
#include <string_view>

#include "base/bytes.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/progress.h"

struct SHA256state_st;

namespace aenv {

class Sha256 {
 public:
  Sha256();
  Sha256(Sha256&&) noexcept;
  Sha256& operator=(Sha256&&) noexcept;
  ~Sha256();

  void update(ByteView bytes);
  // Returns the digest of all the bytes so far. Call it only once.
  Digest finish();

 private:
  std::unique_ptr<SHA256state_st> state_;
};

Digest sha256(std::string_view content);
Digest sha256_file(const Path& path, Progress& progress = no_progress());

}  // namespace aenv
