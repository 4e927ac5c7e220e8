#pragma once

#include <string>

#include "base/codec.h"

namespace aenv::store {

// How a template's memory was made from its disk, so that it can be made again on another machine.
struct Recipe {
  std::string init;  // empty if the agent runs commands itself
};

void serialize(Codec& codec, Recipe& recipe);

}  // namespace aenv::store
