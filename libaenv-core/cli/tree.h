#pragma once

#include <functional>
#include <string>
#include <vector>

namespace aenv::cli {

// Prints a root and its descendants, one on each line. Nodes are known by their keys.
void print_tree(const std::string& root, const std::function<std::string(const std::string&)>& describe,
                const std::function<std::vector<std::string>(const std::string&)>& children_of);

}  // namespace aenv::cli
