#include "guest/init/module_table.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/module_names.h"
#include "base/text.h"

namespace aenv::guest {

using kernel::canonical_name;
using kernel::name_of_module_file;

ModuleTable::ModuleTable(const Path& folder)
    : folder_(folder), dependencies_(read("modules.dep")), soft_dependencies_(read("modules.softdep")) {}

std::string ModuleTable::read(const char* index) const {
  return read_file_if_exists(folder_ / index).value_or("");
}

// A line is "FILE: DEPENDENCY...".
std::vector<std::string_view> ModuleTable::files_of(std::string_view module) const {
  for (const std::string_view line : split(dependencies_, '\n')) {
    const std::string_view file = line.substr(0, line.find(':'));
    if (file.empty() || name_of_module_file(file) != module) continue;
    std::vector<std::string_view> files = split(line, ' ');
    files.front() = file;
    return files;
  }
  return {};
}

// A line is "alias PATTERN MODULE".
std::vector<std::string> ModuleTable::resolve(std::string_view name) const {
  constexpr std::string_view kKeyword = "alias ";
  const std::string wanted = canonical_name(name);
  if (!files_of(wanted).empty()) return {wanted};
  std::vector<std::string> modules;
  const std::string aliases = read(wanted.starts_with("symbol:") ? "modules.symbols" : "modules.alias");
  for (std::string_view line : split(aliases, '\n')) {
    if (!line.starts_with(kKeyword)) continue;
    line.remove_prefix(kKeyword.size());
    const size_t space = line.rfind(' ');
    if (::fnmatch(canonical_name(line.substr(0, space)).c_str(), wanted.c_str(), 0) != 0) continue;
    const std::string module(line.substr(space + 1));
    if (std::ranges::find(modules, module) == modules.end()) modules.push_back(module);
  }
  return modules;
}

bool ModuleTable::is_built_in(std::string_view name) const {
  const std::string files = read("modules.builtin");
  return std::ranges::any_of(split(files, '\n'), [wanted = canonical_name(name)](std::string_view file) {
    return !file.empty() && name_of_module_file(file) == wanted;
  });
}

std::vector<ModuleTable::Step> ModuleTable::plan(const std::string& module) const {
  std::set<std::string> seen;
  std::vector<Step> steps;
  add_steps(module, true, seen, steps);
  return steps;
}

void ModuleTable::add_steps(const std::string& module, bool required, std::set<std::string>& seen,
                            std::vector<Step>& steps) const {
  if (!seen.insert(module).second) return;
  const std::vector<std::string_view> files = files_of(module);
  if (files.empty()) return;
  // A line is "softdep MODULE pre: NAME... post: NAME...", and either list may be absent.
  const auto add_soft = [&](std::string_view list) {
    for (const std::string_view line : split(soft_dependencies_, '\n')) {
      if (!line.starts_with("softdep " + module + " ")) continue;
      bool in_list = false;
      for (const std::string_view word : split(line, ' ')) {
        if (word.ends_with(':')) {
          in_list = word == list;
        } else if (in_list) {
          for (const std::string& other : resolve(word)) add_steps(other, false, seen, steps);
        }
      }
    }
  };
  for (size_t i = files.size() - 1; i > 0; --i)
    add_steps(name_of_module_file(files[i]), required, seen, steps);
  add_soft("pre:");
  steps.push_back({module, folder_ / files.front(), required});
  add_soft("post:");
}

}  // namespace aenv::guest
