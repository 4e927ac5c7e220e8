#pragma once

#include "build/plan.h"
#include "build/spec.h"

// What a build takes from its base beyond the image's settings, if that base is a template or a snapshot of
// one: the recipe, the machine's size, and the drives that the service needs.
namespace aenv::build {

// Sets the plan's recipe and machine from the spec, and from the base where the spec is silent.
//
// If the build inherits a template's start command, the target begins from the template's disk as it was
// before that command ran, since the command will run again. vm/ops/recipe_choice.h says why. It does not
// run again in a build that makes no snapshot.
void plan_template(const Spec& spec, Plan& plan, bool makes_snapshot);

}  // namespace aenv::build
