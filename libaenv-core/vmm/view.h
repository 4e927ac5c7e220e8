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

// The folder that holds a program's lib/ and share/: that of our own installation for one that came with it.
Path home_of_program(const Path& program);

// The program and, unless it is statically linked, the places where it finds libraries and firmware. One that
// came with our installation gets nothing of the host's.
View view_of_program(const Path& program);

// What the kernel's Landlock can do.
enum class Landlock { kAbsent, kFiles, kFilesAndSignals };
Landlock landlock_of_host();

// For where there is no mount namespace: a Landlock ruleset that allows the view's host paths and nothing
// else.
UniqueFd make_landlock_rules(const View& view);
// Safe between fork and exec. Needs no_new_privs.
bool obey_landlock_rules(int rules);

}  // namespace aenv::vmm
