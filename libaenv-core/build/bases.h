#pragma once

#include "build/build_state.h"

namespace aenv::build {

// Returns `word` without a trailing ":latest".
std::string_view without_default_tag(std::string_view word);
// Whether the word after FROM looks like a record's ID or a prefix of an ID.
bool is_record_id(std::string_view word);

// Finds and leases the image that a FROM names. The word is tried as "scratch", a name, an ID, a source that
// was pulled before, and lastly a source to pull.
store::Entry find_base(BuildState& state, const std::string& word, const std::string& platform);

// Returns an image of an empty filesystem. Its layer is published and leased, but its record is not
// published.
store::Entry empty_image(BuildState& state);

}  // namespace aenv::build
