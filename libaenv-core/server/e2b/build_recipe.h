#pragma once

#include "build/spec.h"
#include "server/common/http_types.h"

// A build as the protocol asks for one, and the same for aenv-build's engine.
namespace aenv::server {

struct BuildStep {
  std::string type;  // in upper case
  std::vector<std::string> arguments;
  std::string files_hash;
  bool force = false;
};

struct BuildOrder {
  std::string base;
  bool base_is_template = false;
  bool force = false;
  std::vector<BuildStep> steps;
  std::string start_command;
  std::string ready_command;

  // Whatever is wrong with it is a 400.
  static BuildOrder parse(const JsonFields& fields);

  // COPY finds each upload in the context's folder of that hash. An instruction's place is "step N", from 1.
  [[nodiscard]] build::Spec to_spec(const store::Entry& base_entry) const;
};

}  // namespace aenv::server
