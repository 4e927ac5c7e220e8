#include "storage/store/mentions.h"

#include "base/error.h"

namespace aenv::store {

std::string text_of(const Path& file, Unreadable* unreadable) {
  try {
    return read_file_if_exists(file).value_or("");
  } catch (const Error& error) {
    if (unreadable == nullptr || error.error_number() != EIO) throw;
    unreadable->emplace(file, error.what());
    return "";
  }
}

std::vector<Digest> mentions_in(const Path& file, Unreadable* unreadable) {
  return mentions_in_text(text_of(file, unreadable));
}

std::vector<Digest> mentions_in_text(std::string_view text) {
  constexpr std::string_view kPrefix = "sha256:";
  std::vector<Digest> digests;
  for (size_t at = text.find(kPrefix); at != std::string_view::npos; at = text.find(kPrefix, at + 1)) {
    const auto digest = Digest::from_hex(text.substr(at + kPrefix.size(), 64));
    if (digest) digests.push_back(*digest);
  }
  return digests;
}

std::vector<Digest> mentions_in_folder(const Path& folder, Unreadable* unreadable) {
  std::vector<Digest> digests;
  for (const std::string& name : list_directory(folder)) {
    if (!name.ends_with(".json")) continue;
    for (const Digest& digest : mentions_in(folder / name, unreadable)) digests.push_back(digest);
  }
  return digests;
}

}  // namespace aenv::store
