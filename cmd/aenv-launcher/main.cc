// Starts the dynamically linked programs of the relocatable archive. They cannot be run directly, because an
// executable names its dynamic loader by a fixed path, and the archive may be unpacked anywhere.
//
// The launcher is linked statically, and is installed under the name of each program. A launcher called NAME,
// at any depth in the archive, runs lib/aenv/programs/NAME through lib/aenv/loaders/NAME. The latter is a
// link to the archive's own loader, and makes ps(1) show NAME instead of the loader's name.
//
// The launcher sets no environment variable that a hook or a credential helper would inherit. It does not use
// /proc, because a confined VMM has none.

#include <sys/auxv.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "vmm/qemu/archive_modules.h"

namespace {

[[noreturn]] void give_up(const char* name, const char* what) {
  std::fprintf(stderr, "%s: %s: %s; unpack aenv's archive again, whole\n", name, what, std::strerror(errno));
  std::exit(127);
}

bool make_path(char (&path)[PATH_MAX], const char* top, const char* folder, const char* name) {
  return std::snprintf(path, PATH_MAX, "%s/%s/%s", top, folder, name) < PATH_MAX && ::access(path, F_OK) == 0;
}

}  // namespace

int main(int argc, char** argv) {
  char top[PATH_MAX];
  if (::realpath(reinterpret_cast<const char*>(::getauxval(AT_EXECFN)), top) == nullptr)
    give_up(argv[0], "finding itself");
  char* end = std::strrchr(top, '/');
  const char* name = end + 1;
  char program[PATH_MAX];
  char loader[PATH_MAX];
  do {
    if (end == nullptr) give_up(name, "lib/aenv/programs");
    *end = '\0';
    end = std::strrchr(top, '/');
  } while (!make_path(program, top, "lib/aenv/programs", name));
  if (!make_path(loader, top, "lib/aenv/loaders", name)) give_up(name, loader);
  const char* const folder = aenv::vmm::archive_modules_of(name);
  if (char modules[PATH_MAX]; folder != nullptr && make_path(modules, top, "lib/aenv", folder))
    aenv::vmm::use_modules_in(modules);

  // The library path uses $ORIGIN, which the loader expands only after it has split the path at its
  // separators. The archive's own path may therefore contain any character, even a colon.
  const char* const prefix[] = {loader,    "--inhibit-cache", "--library-path", "$ORIGIN/..",
                                "--argv0", argv[0],           program};
  constexpr size_t kPrefixWords = sizeof prefix / sizeof *prefix;
  auto* words = static_cast<char**>(std::calloc(kPrefixWords + static_cast<size_t>(argc), sizeof(char*)));
  if (words == nullptr) give_up(name, "starting");
  std::memcpy(static_cast<void*>(words), static_cast<const void*>(prefix), sizeof prefix);
  std::memcpy(static_cast<void*>(words + kPrefixWords), static_cast<void*>(argv + 1),
              static_cast<size_t>(argc) * sizeof(char*));
  ::execv(loader, words);
  give_up(name, loader);
}
