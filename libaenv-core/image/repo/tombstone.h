#pragma once

#include <string>
#include <string_view>

// A tombstone is an empty image that takes a removed name's place, in a registry that cannot delete a tag
// alone. It is recognised by its digest, so the results of the functions below must never change.
namespace aenv::repo::tombstone {

// Each name gets a different tombstone manifest, so deleting that manifest by its digest removes no other
// tag.
std::string manifest(std::string_view name);

// The two blobs that a tombstone lists. Some registries refuse an image that has no layer.
std::string config();
std::string layer();

}  // namespace aenv::repo::tombstone
