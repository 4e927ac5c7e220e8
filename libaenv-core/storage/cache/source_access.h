#pragma once

#include <memory>
#include <string>
#include <vector>

// The fetcher and the block daemon have no caller's environment, yet a source may need one: for a login, a
// proxy or a certificate. So callers send those variables with their requests, and they are kept in memory
// only. An "access" is one caller's variables, as Environment::encode gives them.
namespace aenv::cache {

// For a process that works for others. While a copy of this lasts, that caller's access is among those known.
using AccessLease = std::shared_ptr<const std::vector<std::string>>;
AccessLease lease_access(std::vector<std::string> access);

// What this process sends with a request: each leased access once, or its own if there is none.
std::vector<std::string> known_access();

}  // namespace aenv::cache
