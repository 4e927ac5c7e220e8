#pragma once

#include <vector>

#include "base/file.h"

// The files that a VMM is to see.
namespace aenv::vmm {

enum class Access { kRead, kWrite };

struct Exposed {
  Path host_path;
  Path path;  // absolute, as the VMM sees it
  Access access = Access::kRead;
};
using View = std::vector<Exposed>;

// The folder that holds a program's lib/ and share/: for a program that came in our relocatable archive, this
// is the archive's top folder.
Path install_prefix_of(const Path& program);

// The program's file and, unless it is statically linked, the places where it finds libraries and firmware.
// `data_folders` are relative to its prefix. A program that came with our installation gets none of the
// host's libraries.
View view_of_program(const Path& program, const std::vector<Path>& data_folders);

// What the kernel's Landlock can do.
enum class Landlock { kAbsent, kFiles, kFilesAndSignals };
Landlock landlock_of_host();

// For a host that allows no mount namespace: a Landlock ruleset that allows the view's host paths and nothing
// else.
UniqueFd make_landlock_rules(const View& view);
// Restricts the calling process to such a ruleset. Safe between fork and exec. Needs no_new_privs.
bool obey_landlock_rules(int rules);

}  // namespace aenv::vmm
