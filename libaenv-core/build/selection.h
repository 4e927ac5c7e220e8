#pragma once

#include "build/tree.h"
#include "image/repo/transfer.h"

namespace aenv::build {

// The sources of a COPY.
struct Selector {
  std::vector<std::string> patterns;
  std::vector<std::string> excludes;
  bool keep_parents = false;
  bool has_wildcards = true;  // else "*", "?" and "[" are ordinary characters
};

// One file, folder or link to copy.
struct Item {
  std::string name;  // in the archive that guest/init/build_jobs.h describes
  TreeEntry node;
  std::string first_name;  // for a hard link: the name of the earlier item that has the content
  // A file's content comes from `tree` if that is set, else from `download`, else from `content`.
  Tree* tree = nullptr;
  std::optional<repo::FileRange> download;
  std::string content;
  bool unpack = false;  // unpack the file, if it turns out to be a tar archive
  size_t source = 0;    // the position of the pattern that selected it
};

// Throws kNotFound as `select` would, without walking what the patterns match.
void check_sources(Tree& tree, const Selector& selector, Budget& budget);
// Returns the selected items in the order in which to copy them. A wildcard may match nothing, but the part
// of the path before the first wildcard must exist.
std::vector<Item> select(Tree& tree, const Selector& selector);

// Makes an item for a single file that is not in a Tree, such as a here-document or a download.
Item make_item(const std::string& name, std::string content, mode_t permissions, time_t modified);

}  // namespace aenv::build
