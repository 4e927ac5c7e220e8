#include <sys/stat.h>

#include "image/repo/object_store.h"
#include "unit/support.h"

namespace aenv::repo {
namespace {

mode_t mode_of(const Path& path) { return static_cast<mode_t>(std::filesystem::status(path).permissions()); }

struct Case {
  const char* what;
  mode_t root;    // 0 if the folder is missing
  mode_t marker;  // 0 if it holds no repository yet
  mode_t subfolder;
  mode_t file;
};

TEST(FolderStore, TheFolderDecidesWhoMayReadAndTheUmaskDoesNot) {
  for (const Case& test : {Case{"new", 0, 0, 0700, 0600},
                           {"made by a plain mkdir", 0755, 0, 0700, 0600},
                           {"readable by its group", 0750, 0, 0750, 0640},
                           {"shared with its group", 02775, 0, 02770, 0660},
                           {"opened with chmod -R a+rX", 0755, 0644, 0755, 0644},
                           {"closed again with chmod go=", 0700, 0644, 0700, 0600}}) {
    for (const mode_t mask : {0U, 022U, 077U}) {
      SCOPED_TRACE(fmt::format("{}, umask {:o}", test.what, mask));
      const test::Scratch scratch;
      const Path root = scratch / "repo";
      if (test.root != 0) make_directories(root);
      if (test.marker != 0) {
        write_file_atomically(root / "aenv-repository", "1\n");
        std::filesystem::permissions(root / "aenv-repository", std::filesystem::perms{test.marker});
      }
      if (test.root != 0) std::filesystem::permissions(root, std::filesystem::perms{test.root});

      const ScopeExit restore([before = ::umask(mask)] { ::umask(before); });
      open_folder({.path = root})->put("objects/one", "secret");
      EXPECT_EQ(mode_of(root), test.root != 0 ? test.root : 0700);
      EXPECT_EQ(mode_of(root / "objects"), test.subfolder);
      EXPECT_EQ(mode_of(root / "objects/one"), test.file);
    }
  }
}

}  // namespace
}  // namespace aenv::repo
