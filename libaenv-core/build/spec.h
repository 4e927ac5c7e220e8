#pragma once

#include "build/recipe.h"
#include "vm/model/spec.h"

namespace aenv::build {

// The service that a build starts before it takes its snapshot. Commands are in shell form or exec form.
struct StartCommand {
  std::optional<std::string> start;  // unset to inherit the base's; empty for none
  bool start_entrypoint = false;     // ENTRYPOINT and CMD are the start command
  // If `ready` and `ready_port` are both given, both checks must pass. If neither is given and there is a
  // start command, the image's HEALTHCHECK must pass, if it has one.
  std::string ready;
  std::optional<uint16_t> ready_port;
  std::optional<Milliseconds> ready_timeout;
};
uint16_t parse_port(std::string_view text);

// What is to be built: all that a template file can say.
struct Spec {
  Recipe recipe;
  Path dockerfile;  // the file that the recipe was read from, if any
  std::string name;
  std::optional<uint32_t> kept_versions;
  // Only the shape, the init, the disk's size, the drives and the network of this spec are used. Steps see
  // neither the init nor the drives.
  vm::VmSpec machine;
  // The network of the steps, if it differs from the machine's.
  std::optional<vm::NetworkRequest> step_network;
  StartCommand service;
};

// Returns the path of the folder's YAML template, or else of its Dockerfile. A folder with neither is
// kNotFound.
Path find_spec_file(const Path& folder);
// Loads the file as a template if its name ends in .yaml or .yml, and otherwise as a Dockerfile. "-" reads a
// Dockerfile from stdin.
Spec load_spec(const vm::FindEntry& find_entry, const Path& file);
// Errors are kDamaged, and begin "FILE line N: ".
Spec parse_template(const vm::FindEntry& find_entry, std::string_view bytes, const Path& file);

}  // namespace aenv::build
