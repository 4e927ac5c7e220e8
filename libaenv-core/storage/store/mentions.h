#pragma once

#include <map>
#include <vector>

#include "base/digest.h"
#include "base/file.h"

namespace aenv::store {

// The files that gave an I/O error, each with its message.
using Unreadable = std::map<Path, std::string>;
// Empty if the file is missing, or has been noted in `unreadable`.
std::string text_of(const Path& file, Unreadable* unreadable);

// Every "sha256:HEX" in a file; none if it is missing. This is how a lease, a VM or a record keeps a layer.
// Going by the text errs on the side of keeping: it also holds for a file that is damaged or has fields of a
// later version. So an I/O error is thrown, unless there is `unreadable` to note it in: whoever gives that
// must not remove what seems to be unused.
std::vector<Digest> mentions_in(const Path& file, Unreadable* unreadable = nullptr);
std::vector<Digest> mentions_in_text(std::string_view text);
// Those of a folder's "*.json" files.
std::vector<Digest> mentions_in_folder(const Path& folder, Unreadable* unreadable = nullptr);

}  // namespace aenv::store
