#pragma once

#include <array>
#include <functional>

#include "base/text.h"
#include "image/repo/repository.h"

namespace aenv::image {

// The prefix of a SOURCE that is not in a registry, such as "oci:".
struct Transport {
  enum class Kind { kLayout, kFolder, kBucket };  // an archive holds a layout

  std::string_view prefix;
  Kind kind;

  [[nodiscard]] bool is_layout() const { return kind == Kind::kLayout; }
  [[nodiscard]] bool is_on_host() const { return kind != Kind::kBucket; }
};

// Matches the prefix in any letter case. This function is inline so that a program can call it without
// linking the code that opens sources.
inline std::optional<Transport> find_transport(std::string_view word) {
  constexpr auto kTransports = std::to_array<Transport>({{"oci:", Transport::Kind::kLayout},
                                                         {"oci-archive:", Transport::Kind::kLayout},
                                                         {"docker-archive:", Transport::Kind::kLayout},
                                                         {"dir:", Transport::Kind::kFolder},
                                                         {"s3:", Transport::Kind::kBucket}});
  const std::string lower = to_lower(word);
  for (const Transport& transport : kTransports) {
    if (lower.starts_with(transport.prefix)) return transport;
  }
  return std::nullopt;
}

// An opened SOURCE operand of aenv-pull.
struct ImageSource {
  std::unique_ptr<repo::Repository> repository;
  std::optional<repo::Location> location;       // none for a layout or an archive
  std::optional<Digest> stated_digest;          // the manifest's digest, if a registry has stated it
  std::function<std::string()> fetch_manifest;  // the result may be an index
  std::string description;                      // goes into the record, so it must hold no host path
};

// Opens a source without fetching its manifest. Docker Hub counts each fetch of a manifest as a pull, and a
// caller that already has the image with the stated digest need not fetch it.
ImageSource open_source(const std::string& word, const repo::NetworkOptions& network, bool plain_http,
                        const Path& scratch_folder);

}  // namespace aenv::image
