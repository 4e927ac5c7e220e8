#pragma once

#include <functional>

#include "build/image_settings.h"
#include "build/recipe.h"
#include "build/steps.h"
#include "build/words.h"
#include "storage/store/catalog.h"

// From a recipe to steps, so that all that can be found wrong without running anything is found first.
namespace aenv::build {

struct Stage {
  std::string label;  // for errors: "stage builder"
  std::variant<store::Entry, StageIndex> base;
  std::vector<Step> steps;
  ImageSettings settings;  // after its last instruction
};

struct Plan {
  // Only those that the target needs, each after those that it needs, and so the target last. An image that a
  // --from names is a stage without steps.
  std::vector<Stage> stages;
  std::vector<std::string> unused_arguments;
  uint64_t work = 0;  // that planning took, in the units of Budget
};

struct PlanInput {
  Variables arguments;
  std::string target;       // empty for the last stage
  Tree* context = nullptr;  // if there is one
  std::function<bool(const std::string& id)> has_secret;
  // Also for "scratch". The platform may be empty.
  std::function<store::Entry(const std::string& image, const std::string& platform)> find_base;
};

// Errors begin with the instruction's place.
Plan make_plan(const Recipe& recipe, const PlanInput& input);

}  // namespace aenv::build
