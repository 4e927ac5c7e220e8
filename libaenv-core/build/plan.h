#pragma once

#include <functional>

#include "build/image_settings.h"
#include "build/recipe.h"
#include "build/steps.h"
#include "build/words.h"
#include "storage/store/catalog.h"
#include "vm/model/spec.h"

// Planning turns a recipe into steps. Every error that can be found without running anything is found here,
// before the first step runs.
namespace aenv::build {

struct Stage {
  std::string label;  // for errors: "stage builder"
  std::variant<store::Entry, StageIndex> base;
  std::vector<Step> steps;
  ImageSettings settings;  // after its last instruction
};

struct Plan {
  // The stages that the target needs. Each comes after the stages that it needs, so the target is last. An
  // image that a --from names is a stage without steps.
  std::vector<Stage> stages;
  std::vector<std::string> unused_arguments;
  uint64_t work = 0;  // how much work planning took, in the units of Budget

  // What the template runs, and on which machine. plan_template of inheritance.h sets these.
  store::Recipe recipe;
  vm::Shape shape;
  std::vector<vm::DriveRequest> drives;
};

struct PlanInput {
  Variables arguments;
  std::string target;       // empty for the last stage
  Tree* context = nullptr;  // null if the build has no context
  std::function<bool(const std::string& id)> has_secret;
  // Finds the image that a FROM or a --from names, "scratch" included. The platform may be empty.
  std::function<store::Entry(const std::string& image, const std::string& platform)> find_base;
  // If set, this is told the place of an instruction that cannot be planned, before the error is thrown.
  std::function<void(const std::string& place)> on_failure;
};

// An error's message begins with the instruction's location, such as "Dockerfile line 3".
Plan make_plan(const Recipe& recipe, const PlanInput& input);

}  // namespace aenv::build
