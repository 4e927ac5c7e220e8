#pragma once

#include <map>
#include <vector>

#include "base/digest.h"
#include "base/file.h"

namespace aenv::store {

// Besides its record, this file of a VM's folder keeps layers: those that a reset needs.
constexpr const char* kVmOriginFile = "origin.json";

// The files that gave an I/O error, each with its message.
using Unreadable = std::map<Path, std::string>;
// Returns a file's text, or an empty string if the file is missing. If `unreadable` is given, an I/O error is
// noted there instead of being thrown, and the result is empty too.
std::string text_of(const Path& file, Unreadable* unreadable);

// Every "sha256:HEX" in a file, or none if the file is missing. This is how a lease, a VM or a record
// protects a layer from gc. Searching the text is safer than parsing it, since it also works on a file that
// is damaged or has fields of a later version. An I/O error is thrown, unless `unreadable` is given to note
// it in. A caller that gives `unreadable` must then not remove layers that seem unused.
std::vector<Digest> mentions_in(const Path& file, Unreadable* unreadable = nullptr);
std::vector<Digest> mentions_in_text(std::string_view text);
// The digests in all of a folder's "*.json" files.
std::vector<Digest> mentions_in_folder(const Path& folder, Unreadable* unreadable = nullptr);

}  // namespace aenv::store
