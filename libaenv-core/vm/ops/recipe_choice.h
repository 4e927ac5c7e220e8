#pragma once

// Which recipe a start or a build runs, and on which disks.
//
// A template's recipe is always run again on the disks as they were before it first ran. The template's own
// disks would not do: they have the pid files and locks of a service that is still running, they are only as
// consistent as after a power cut, and a start command that makes a database would find it made already.

#include "storage/store/recipe.h"
#include "vm/model/checkpoint.h"

namespace aenv::vm {

// What --init takes to say that no init is to run.
constexpr std::string_view kNoInit = "none";
// Gives the recipe the init that `option`, a value of --init, asks for. An empty option changes nothing.
void choose_init(store::Recipe& recipe, const std::string& option);

// If the checkpoint is a template's, returns what its recipe began with: no memory, and the disks without the
// layers that the recipe wrote. Returns nothing if the checkpoint holds anything that no recipe remakes.
std::optional<Checkpoint> before_recipe(Checkpoint checkpoint);

// ENTRYPOINT, followed by CMD.
std::vector<std::string> main_command(const store::CommandDefaults& defaults);
// Makes `start` the recipe's start command, with the image's variables, user and folder.
void set_start(store::Recipe& recipe, std::vector<std::string> start, const store::CommandDefaults& defaults);
// Makes the HEALTHCHECK of an image's configuration the recipe's ready check. Returns false if it has none.
bool use_healthcheck(store::Recipe& recipe, std::string_view oci_config);
// Gives the recipe the service that a container runtime would start from this image, if it has one. That is
// ready once its HEALTHCHECK passes or, if there is none, once its exposed TCP ports are open.
void use_image_service(store::Recipe& recipe, const store::CommandDefaults& defaults,
                       std::string_view oci_config);
// Sets "KEY=VALUE" variables, each in the place of an earlier value.
void set_variables(std::vector<std::string>& env, const std::vector<std::string>& variables);

}  // namespace aenv::vm
