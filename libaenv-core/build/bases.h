#pragma once

#include "build/site.h"

namespace aenv::build {

// The word without a ":latest" at its end.
std::string_view without_usual_tag(std::string_view word);
// Whether a FROM that is no name gives an ID, or the start of one.
bool is_record_id(std::string_view word);

// Finds and leases the image that a FROM names. The word is tried as "scratch", a name, an ID, a source that
// was pulled before, and lastly a source to pull.
store::Entry find_base(Site& site, const std::string& word, const std::string& platform);

// An image of an empty filesystem. Its layer is published and leased, and its record is not.
store::Entry empty_image(Site& site);

}  // namespace aenv::build
