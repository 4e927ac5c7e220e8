#include "build/secret.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace aenv::build {
namespace {

constexpr size_t kMinSearchedBytes = 12;
constexpr size_t kSearchStepBytes = 4 * kMiB;

}  // namespace

bool holds_secret(const Path& file, const Secret& secret) {
  const std::string_view wanted = trim(secret.value);
  if (wanted.size() < kMinSearchedBytes) return false;
  const UniqueFd fd = open_file(file, O_RDONLY);
  const uint64_t size_bytes = size_of(fd.get(), file.native());
  std::vector<std::byte> window;
  for (uint64_t offset = 0; offset < size_bytes; offset += kSearchStepBytes) {
    window.resize(std::min<uint64_t>(kSearchStepBytes + wanted.size(), size_bytes - offset));
    pread_exact(fd.get(), window, offset, file.native());
    if (::memmem(window.data(), window.size(), wanted.data(), wanted.size()) != nullptr) return true;
  }
  return false;
}

}  // namespace aenv::build
