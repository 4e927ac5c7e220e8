#include "server/e2b/build_recipe.h"

#include "unit/build/planning.h"

namespace aenv::server {
namespace {

TEST(RecipeRequest, ThePathsOfACopyAreTakenAsTheyAre) {
  const test::Scratch scratch;
  const std::string name = R"(it's "$5" a\b)";
  make_directories(scratch / "abc");
  write_file_atomically(scratch / "abc" / name, "text", Durability::kCrash);
  const auto context = build::open_context(scratch.path(), {}, {});
  const RecipeRequest order{
      .steps = {{.type = "COPY", .arguments = {name, "/o'clock", "o'c"}, .files_hash = "abc"}}};

  const build::Plan plan = build::plan_of(order.to_spec({}).recipe, {.context = context.get()});
  const auto& copy = std::get<build::CopyStep>(plan.stages.at(0).steps.at(0).action);
  EXPECT_EQ(build::select(*context, copy.files.selector).at(0).name, "file/" + name);
  EXPECT_EQ(copy.place.destination, "/o'clock");
  EXPECT_EQ(copy.place.owner, "o'c");
}

}  // namespace
}  // namespace aenv::server
