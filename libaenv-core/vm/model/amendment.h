#pragma once

#include <string>
#include <vector>

#include "base/codec.h"

namespace aenv::vm {

struct VmRecord;

// Facts to add to the record of a VM that exists. An empty field changes nothing.
struct Amendment {
  // What commands start with from now on, in this VM and in its snapshots and forks.
  std::vector<std::string> variables;  // "KEY=VALUE"
  std::string working_dir;             // a relative path is taken from the present one
  std::string user;
  // The IDs of secrets that the guest is about to be given.
  std::vector<std::string> secrets;
  // Where --copy has sent files one by one. A reset cannot bring those back.
  std::vector<std::string> sent_copies;
};

void apply(const Amendment& amendment, VmRecord& record);
void serialize(Codec& codec, Amendment& amendment);

}  // namespace aenv::vm
