#pragma once

#include "build/build.h"
#include "cli/command.h"

namespace aenv {

std::vector<cli::Option> build_options();

struct Request {
  build::Spec spec;  // what the file says, overridden by the command's options
  build::Options options;
  Path context;  // the folder that COPY reads
};
Request parse_request(const cli::Args& args);

}  // namespace aenv
