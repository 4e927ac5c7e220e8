#pragma once

#include <string>
#include <string_view>

#include "base/codec.h"

namespace aenv::vm {

// Lets a guest reach another VM of its host by name.
struct Link {
  std::string name;
  std::string vm;           // the target's ID
  bool is_service = false;  // the target was started for this VM, and is forked, saved and removed with it
};
void serialize(Codec& codec, Link& link);

// Checks the name of a link or service, and returns it in lower case.
std::string parse_link_name(std::string_view text);

}  // namespace aenv::vm
