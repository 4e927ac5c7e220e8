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

// Returns the texts that give the values away: each line of a value, as it is and as JSON, URLs, XML and
// shells escape it, and the whole value in base64. White space and a byte order mark around a value do not
// count. If the values are very large together, the largest get only their plain lines and their own base64.
// Each text has from kMinSecretBytes to kSecretPieceBytes, and the list may have duplicates.
std::vector<std::string> pieces_of_secrets(std::vector<std::string_view> values);

}  // namespace aenv
