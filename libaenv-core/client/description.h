#pragma once

#include "vm/model/record.h"

// A VM as scripts are told about it.
namespace aenv::client {

// Until its deadline; all of its time if the clock is stopped. Empty if it has no time to live.
std::optional<int64_t> seconds_left(const vm::VmRecord& vm);

// For `aenv-vm ls --json`, and for `aenv-vm inspect`.
Json summarize(const vm::VmRecord& vm);
Json describe_fully(const store::Store& store, const vm::VmRecord& vm);

}  // namespace aenv::client
