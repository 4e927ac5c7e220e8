#include "build/inheritance.h"

#include "base/sha256.h"
#include "build/dockerfile.h"
#include "unit/support.h"
#include "vm/ops/recipe_choice.h"

namespace aenv::build {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using namespace std::chrono_literals;

store::LayerRef named_layer(const std::string& name) { return {sha256(name), 4096, name}; }

// A template whose service wrote the top layer of its root disk and of its drive.
store::Entry daemon_template() {
  store::Record record{.disk = {named_layer("image"), named_layer("service")},
                       .defaults = {.env = {"PATH=/bin", "MODE=old"}, .cmd = {"main"}}};
  record.guest = {.machine = {.cpus = 4, .memory_bytes = 2 * kGiB},
                  .memory = {named_layer("memory")},
                  .drives = {{"/data", false, {named_layer("data"), named_layer("written")}}}};
  record.recipe = {.init = "systemd",
                   .start = {"daemon"},
                   .ready = {"check"},
                   .timeout = 5min,
                   .env = record.defaults.env,
                   .user = "root",
                   .network_use = store::NetworkUse::kAllowed,
                   .base = {{"/", sha256("image")}, {"/data", sha256("data")}}};
  return {sha256("template"), record};
}

class Inheritance : public testing::Test {
 protected:
  Plan plan(const std::string& dockerfile = "FROM base") {
    Plan plan = make_plan(parse_dockerfile(dockerfile, "f"),
                          {.find_base = [&](const std::string&, const std::string&) { return base_; }});
    plan_template(spec_, plan, true);
    return plan;
  }
  size_t base_layers() { return std::get<store::Entry>(plan().stages.front().base).record.disk.size(); }

  store::Entry base_ = daemon_template();
  Spec spec_;
};

TEST_F(Inheritance, AServiceKeepsItsUserAndGetsNewVariables) {
  const Plan got = plan("FROM base AS first\nENV MODE=new\nFROM first\nUSER app");
  EXPECT_EQ(got.recipe, (store::Recipe{.init = "systemd",
                                       .start = {"daemon"},
                                       .ready = {"check"},
                                       .timeout = 5min,
                                       .env = {"PATH=/bin", "MODE=new"},
                                       .user = "root"}));
  EXPECT_EQ(std::tie(got.shape.cpus, got.shape.memory_bytes), std::tuple(4U, 2 * kGiB));
}

TEST_F(Inheritance, AnInheritedServiceBeginsFromTheDisksThatItHadAtFirst) {
  EXPECT_EQ(base_layers(), 1U);
  const vm::DriveRequest drive = plan().drives.at(0);
  EXPECT_EQ(drive.mount_path, "/data");
  EXPECT_THAT(drive.source.record.disk, ElementsAre(named_layer("data")));
}

TEST_F(Inheritance, AStartCommandOfItsOwnGetsTheWholeDiskAndNoOldCheck) {
  spec_.service.start = R"(["other"])";
  spec_.machine.shape.cpus = 1;
  const Plan got = plan("FROM base\nUSER app");
  EXPECT_THAT(got.recipe.start, ElementsAre("other"));
  EXPECT_THAT(got.recipe.ready, IsEmpty());
  EXPECT_EQ(std::tie(got.recipe.user, got.recipe.init, got.shape.cpus), std::tuple("app", "systemd", 1U));
  EXPECT_EQ(base_layers(), 2U);
}

TEST_F(Inheritance, EachPartCanBeDeclined) {
  spec_.service.start = "";
  spec_.machine.init = "none";
  EXPECT_TRUE(plan().recipe.runs_nothing());
}

TEST_F(Inheritance, ACheckOfItsOwnReplacesTheOldOne) {
  spec_.service = {.ready_port = 80, .ready_timeout = 1s};
  const store::Recipe got = plan().recipe;
  EXPECT_THAT(got.start, ElementsAre("daemon"));
  EXPECT_THAT(got.ready, IsEmpty());
  EXPECT_THAT(got.ready_ports, ElementsAre(80));
  EXPECT_EQ(got.timeout, 1s);
}

TEST_F(Inheritance, AStartedEntrypointAndItsHealthcheckFollowTheDockerfile) {
  base_.record.recipe->start = {"main"};
  base_.record.recipe->attempt_timeout = 30s;
  const store::Recipe got = plan("FROM base\nCMD [\"new\"]\nHEALTHCHECK --timeout=2s CMD probe").recipe;
  EXPECT_THAT(got.start, ElementsAre("new"));
  EXPECT_THAT(got.ready, ElementsAre("/bin/sh", "-c", "probe"));
  EXPECT_EQ(got.attempt_timeout, 2s);
}

TEST_F(Inheritance, ASnapshotOfAVmGivesItsRecipeAndKeepsItsDisk) {
  base_.record.recipe->base.clear();
  EXPECT_THAT(plan().recipe.start, ElementsAre("daemon"));
  EXPECT_EQ(base_layers(), 2U);
}

TEST_F(Inheritance, ASnapshotWithoutARecipeGivesOnlyItsDisk) {
  base_.record.recipe.reset();
  EXPECT_TRUE(plan().recipe.runs_nothing());
  EXPECT_FALSE(plan().shape.cpus);
  EXPECT_EQ(base_layers(), 2U);
}

TEST(Recipes, OnlyARecordWithAllItsBaseLayersIsATemplate) {
  store::Entry entry = daemon_template();
  EXPECT_TRUE(vm::before_recipe(vm::Checkpoint::of(entry)).value().needs_boot());
  entry.record.guest->drives[0].layers = {named_layer("merged")};
  EXPECT_FALSE(vm::before_recipe(vm::Checkpoint::of(entry)));
  entry = daemon_template();
  entry.record.guest->drives.push_back({"/more", false, {named_layer("more")}});
  EXPECT_FALSE(vm::before_recipe(vm::Checkpoint::of(entry)));
}

TEST(Recipes, ARecordKeepsEveryByteOfItsRecipe) {
  store::Record record = daemon_template().record;
  record.recipe->start = {"date", "+%41 \xff"};
  record.recipe->ready_ports = {80};
  record.recipe->attempt_timeout = 1s;
  EXPECT_EQ(store::decode_record(store::encode_record(record)).recipe, record.recipe);
}

TEST(Recipes, AnImageIsReadyByItsHealthcheckOrElseItsTcpPorts) {
  const store::CommandDefaults defaults{.user = "db", .entrypoint = {"entry"}, .cmd = {"serve"}};
  const auto service_of = [&](const std::string& health) {
    store::Recipe recipe;
    vm::use_image_service(recipe, defaults,
                          R"({"config": {"Shell": null, "Healthcheck": )" + health +
                              R"(, "ExposedPorts": {"5432/tcp": {}, "53/udp": {}, "80": {}, "x": null}}})");
    return recipe;
  };
  const store::Recipe by_ports{.start = {"entry", "serve"}, .ready_ports = {80, 5432}, .user = "db"};
  EXPECT_EQ(service_of("null"), by_ports);
  EXPECT_EQ(service_of(R"({"Test": ["NONE"]})"), by_ports);
  EXPECT_EQ(
      service_of(R"({"Test": ["CMD", "probe", "-q"]})"),
      (store::Recipe{
          .start = {"entry", "serve"}, .ready = {"probe", "-q"}, .attempt_timeout = 30s, .user = "db"}));
}

}  // namespace
}  // namespace aenv::build
