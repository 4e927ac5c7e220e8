#pragma once

// The forms in which programs commonly print or store a secret.

#include <string>
#include <string_view>
#include <vector>

namespace aenv {

// A shorter text occurs by chance too often to be treated as a secret.
constexpr size_t kMinSecretBytes = 4;
// A secret of this size is taken not to occur by chance anywhere on a disk.
constexpr size_t kMinDistinctiveBytes = 12;
// A longer form is looked for in pieces of this size. That bounds the work at each position of the input, and
// finds most of a long secret that was cut short.
constexpr size_t kSecretPieceBytes = 80;

// Returns the texts that give `value` away: each of its lines, as it is and as JSON, URLs, XML and shells
// escape it, and the whole value in base64. White space and a byte order mark around the value do not count.
// Each text has from kMinSecretBytes to kSecretPieceBytes, and the list may have duplicates.
std::vector<std::string> pieces_of_secret(std::string_view value);

}  // namespace aenv
