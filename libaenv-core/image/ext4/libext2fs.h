#pragma once

// libext2fs, without the macros that its headers name like functions of the C++ library.
#include <ext2fs/ext2fs.h>

#undef clamp
#undef max
#undef min
