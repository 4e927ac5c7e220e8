#pragma once

#include <linux/capability.h>

#include <initializer_list>

namespace aenv {

// Whether this process has all of these CAP_ values in effect. Root in a container often lacks some, and root
// of a user namespace has them only within that namespace.
bool has_capabilities(std::initializer_list<unsigned> wanted);

}  // namespace aenv
