#include "guest/init/module_table.h"

#include "image/kernel/module_index.h"
#include "unit/support.h"

namespace aenv::guest {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// The agent's table, over the indexes that a kernel's import writes.
class ModuleTableTest : public ::testing::Test {
 protected:
  ModuleTableTest() {
    const auto add = [&](const std::string& name, const std::string& file, kernel::ModuleInfo info) {
      modules_[name] = {"kernel/" + file + ".ko.xz", std::move(info)};
    };
    add("llc", "llc", {});
    add("stp", "stp", {.dependencies = {"llc"}});
    add("bridge", "bridge", {.dependencies = {"stp", "llc"}, .aliases = {"rtnl-link-bridge"}});
    add("br_netfilter", "br_netfilter", {.dependencies = {"bridge"}});
    add("dm_mod", "dm-mod",
        {.aliases = {"char-major-10-236", "devname:mapper/control"}, .symbols = {"dm_get"}});
    add("dm_crypt", "dm-crypt",
        {.dependencies = {"dm-mod"}, .soft_dependencies = {"pre: aes post: llc absent"}});
    add("aes_fast", "aes-fast", {.aliases = {"aes"}});
    add("aes_plain", "aes-plain", {.aliases = {"aes"}});
    add("loop", "loop", {.aliases = {"block-major-7-*", "disk-[a-c]"}});
    add("orphan", "orphan", {.dependencies = {"absent"}, .aliases = {"fs-orphan"}});
    add("hen", "hen", {.dependencies = {"egg"}});
    add("egg", "egg", {.dependencies = {"hen"}});
    files_["modules.builtin"] = "kernel/fs/ext4/ext4.ko\nkernel/crypto/crc32c-generic.ko\n";
    kernel::add_module_indexes(modules_, files_);
    for (const auto& [name, content] : files_)
      write_file_atomically(scratch_ / name, content, Durability::kCrash);
  }

  [[nodiscard]] ModuleTable table() const { return ModuleTable(scratch_.path()); }

  // An optional module has a "?" after its name.
  [[nodiscard]] std::vector<std::string> plan(const std::string& module) const {
    std::vector<std::string> names;
    for (const auto& step : table().plan(module)) names.push_back(step.name + (step.required ? "" : "?"));
    return names;
  }

  test::Scratch scratch_;
  std::map<std::string, kernel::IndexedModule> modules_;
  kernel::ModuleFiles files_;
};

TEST_F(ModuleTableTest, NamesAliasesAndPatternsResolveWithEitherDash) {
  EXPECT_THAT(table().resolve("dm-mod"), ElementsAre("dm_mod"));
  EXPECT_THAT(table().resolve("rtnl_link-bridge"), ElementsAre("bridge"));
  EXPECT_THAT(table().resolve("block-major-7-3"), ElementsAre("loop"));
  EXPECT_THAT(table().resolve("disk-b"), ElementsAre("loop"));
  EXPECT_THAT(table().resolve("symbol:dm_get"), ElementsAre("dm_mod"));
  EXPECT_THAT(table().resolve("aes"), ElementsAre("aes_fast", "aes_plain"));
  for (const char* name : {"", "*", "disk-d", "brid", "../llc", "ext4"})
    EXPECT_THAT(table().resolve(name), IsEmpty()) << name;
  EXPECT_TRUE(table().is_built_in("crc32c_generic"));
  EXPECT_FALSE(table().is_built_in("loop"));
}

TEST_F(ModuleTableTest, DependenciesLoadFirstAndOnce) {
  EXPECT_THAT(plan("br_netfilter"), ElementsAre("llc", "stp", "bridge", "br_netfilter"));
  EXPECT_THAT(plan("dm_crypt"), ElementsAre("dm_mod", "aes_fast?", "aes_plain?", "dm_crypt", "llc?"));
  EXPECT_THAT(plan("hen"), ElementsAre("egg", "hen"));
  EXPECT_EQ(table().plan("dm_mod").at(0).file, scratch_ / "kernel/dm-mod.ko.xz");
}

TEST_F(ModuleTableTest, AModuleWhoseDependencyIsMissingIsNotOffered) {
  EXPECT_THAT(table().resolve("orphan"), IsEmpty());
  EXPECT_THAT(table().resolve("fs-orphan"), IsEmpty());
}

TEST_F(ModuleTableTest, DeviceNodesAreListedForUdev) {
  EXPECT_EQ(files_["modules.devname"], "dm_mod mapper/control c10:236\n");
}

}  // namespace
}  // namespace aenv::guest
