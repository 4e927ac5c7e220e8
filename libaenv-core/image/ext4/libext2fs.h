#pragma once

// Includes the headers of libext2fs, and undefines their macros that clash with functions of the C++ library.
#include <ext2fs/ext2fs.h>

#undef clamp
#undef max
#undef min
