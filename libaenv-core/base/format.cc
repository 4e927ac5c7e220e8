// The out-of-line part of fmt, compiled here because distributions ship it only as a shared library:
// aenv-guest must be static, and every other command starts sooner without that library. Header-only mode
// defines the functions, and the export macro has the compiler emit each one that the shared library would
// export. Using header-only mode in every file would double the time of a build.
#define FMT_HEADER_ONLY
#define FMT_API __attribute__((used))
#include <fmt/format.h>
