#pragma once

#include "build/spec.h"
#include "server/common/http_types.h"

// What the call that starts a build asks for, and its translation for aenv-build's engine.
namespace aenv::server {

struct RecipeStep {
  std::string type;  // in upper case
  std::vector<std::string> arguments;
  std::string files_hash;
  bool force = false;
};

// The `place` of the instructions that the step with this number, from 1, is translated into.
std::string place_of_step(size_t number);

struct RecipeRequest {
  std::string base;
  bool base_is_template = false;
  bool force = false;
  std::vector<RecipeStep> steps;
  std::string start_command;
  std::string ready_command;

  // A request that is wrong in any way is kUsage.
  static RecipeRequest parse(const JsonFields& fields);

  // Translates the request into a Spec. Each COPY reads its upload from the context's subfolder that is named
  // by the upload's hash.
  [[nodiscard]] build::Spec to_spec(const store::Entry& base_entry) const;
};

}  // namespace aenv::server
