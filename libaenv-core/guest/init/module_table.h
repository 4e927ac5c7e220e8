#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace aenv::guest {

// The text indexes of a folder like /lib/modules/VERSION: which module has which file, aliases and needs.
class ModuleTable {
 public:
  explicit ModuleTable(const Path& folder);

  // The modules that a name or an alias stands for.
  [[nodiscard]] std::vector<std::string> resolve(std::string_view name) const;
  [[nodiscard]] bool is_built_in(std::string_view name) const;

  struct Step {
    std::string name;
    Path file;
    bool required;  // false for a soft dependency, which may fail to load
  };
  // What to load for a module that `resolve` gave, in order. That includes the module itself.
  [[nodiscard]] std::vector<Step> plan(const std::string& module) const;

 private:
  // The module's file and then those of its dependencies, or nothing if there is no such module.
  [[nodiscard]] std::vector<std::string_view> files_of(std::string_view module) const;
  void add_steps(const std::string& module, bool required, std::set<std::string>& seen,
                 std::vector<Step>& steps) const;
  [[nodiscard]] std::string read(const char* index) const;

  const Path folder_;
  const std::string dependencies_;
  const std::string soft_dependencies_;
};

}  // namespace aenv::guest
