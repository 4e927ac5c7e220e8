#include "image/oci/hints.h"

#include <array>

#include "base/error.h"
#include "base/text.h"

namespace aenv::image {
namespace {

constexpr std::array kFolders{"converted", "pulled", "blobs"};

Path hint_path(const store::Store& store, HintKind kind, const Digest& key) {
  return store.cache() / kFolders.at(static_cast<size_t>(kind)) / key.hex();
}

}  // namespace

// Hints are not synced, so a power cut may leave garbage in a hint's file. A malformed hint counts as
// missing.
std::optional<Hint> find_hint(const store::Store& store, HintKind kind, const Digest& key) {
  constexpr std::string_view kPrefix = "sha256:";
  const std::string line = read_file_if_exists(hint_path(store, kind, key)).value_or("");
  const size_t space = line.find(' ');
  if (!line.starts_with(kPrefix) || !line.ends_with('\n') || space == std::string::npos) return std::nullopt;
  const auto result = Digest::from_hex(line.substr(kPrefix.size(), space - kPrefix.size()));
  if (!result) return std::nullopt;
  return Hint{*result, line.substr(space + 1, line.size() - space - 2)};
}

void save_hint(const store::Store& store, HintKind kind, const Digest& key, const Hint& hint) {
  const Path path = hint_path(store, kind, key);
  make_directories(path.parent_path());
  write_file_atomically(path, fmt::format("{} {}\n", hint.result.to_string(), hint.detail),
                        Durability::kCrash);
}

std::optional<BlobHint> find_blob_hint(const store::Store& store, const Digest& layer) {
  const auto hint = find_hint(store, HintKind::kBlob, layer);
  if (!hint) return std::nullopt;
  std::vector<std::string_view> words = split(hint->detail, ' ');
  words.resize(3);
  const auto digest = Digest::from_hex(words[0]);
  const auto size_bytes = parse_unsigned(words[1]);
  if (!digest || !size_bytes) return std::nullopt;
  return BlobHint{*digest, *size_bytes, Digest::from_hex(words[2])};
}

void save_blob_hint(const store::Store& store, const Digest& layer, const BlobHint& blob) {
  const std::string tail = blob.tail ? " " + blob.tail->hex() : "";
  save_hint(store, HintKind::kBlob, layer,
            {layer, fmt::format("{} {}{}", blob.digest.hex(), blob.size_bytes, tail)});
}

}  // namespace aenv::image
