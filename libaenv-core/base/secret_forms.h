#pragma once

// The forms in which programs commonly print or store a secret.

#include <string>
#include <string_view>
#include <vector>

namespace aenv {

// A shorter text occurs by chance too often to be treated as a secret.
constexpr size_t kMinSecretBytes = 4;

// Returns `text` as it is, as JSON, URLs, XML and shells escape it, and in base64 at each of the three
// alignments. The list may have duplicates.
std::vector<std::string> encodings_of(std::string_view text);

// Returns the texts that give `value` away: the encodings of the whole value, without the white space and the
// byte order mark around it, and each of its lines. None is shorter than kMinSecretBytes.
std::vector<std::string> forms_of_secret(std::string_view value);

}  // namespace aenv
