#pragma once

#include <random>
#include <thread>

#include "base/sha256.h"
#include "storage/cache/chunk_file.h"
#include "storage/cache/stub.h"
#include "unit/support.h"

namespace aenv::lazy {

using cache::kChunkBytes;
using test::expect_error;
using test::Scratch;

inline std::string noise(size_t size_bytes, unsigned seed) {
  std::mt19937_64 random(seed);
  std::string bytes(round_up(size_bytes, 8), '\0');
  for (size_t at = 0; at < bytes.size(); at += 8) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size_bytes);
  return bytes;
}

inline cache::Stub stub_for(const std::string& blob, char server = 'a') {
  const Digest digest = sha256(blob);
  return {digest,      blob.size(),     digest,
          blob.size(), blob.size() - 1, std::string(cache::kServerDigits, server),
          {{"here"}}};
}

template <typename Condition>
bool eventually(Condition condition) {
  for (const Deadline deadline = Deadline::after(std::chrono::seconds(20)); !deadline.passed();) {
    if (condition()) return true;
    std::this_thread::sleep_for(Milliseconds(1));
  }
  return false;
}

}  // namespace aenv::lazy
