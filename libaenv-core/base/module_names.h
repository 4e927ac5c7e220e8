#pragma once

#include <string>
#include <string_view>

// The names of kernel modules, for importing a kernel and for the guest's module loader.
namespace aenv::kernel {

// Linux makes no difference between "-" and "_" in the name or the alias of a module. Within the brackets of
// a pattern, "-" makes a range and is kept.
inline std::string canonical_name(std::string_view name) {
  std::string canonical(name);
  bool in_brackets = false;
  for (char& letter : canonical) {
    if (letter == '[' || letter == ']') in_brackets = letter == '[';
    if (letter == '-' && !in_brackets) letter = '_';
  }
  return canonical;
}

// For example, "kernel/drivers/md/dm-mod.ko.xz" holds the module "dm_mod".
inline std::string name_of_module_file(std::string_view path) {
  const std::string_view file = path.substr(path.rfind('/') + 1);
  return canonical_name(file.substr(0, file.find('.')));
}

}  // namespace aenv::kernel
