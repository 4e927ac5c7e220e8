#pragma once

#include <memory>
#include <string>
#include <vector>

// The fetcher and the block daemon do not inherit a caller's environment, yet a source may need it for a
// login, a proxy or a certificate. So callers send those variables with their requests, and the daemons keep
// them in memory only. An "access" is one caller's variables, as Environment::encode gives them.
namespace aenv::cache {

// For a daemon that works for other processes. known_access includes a caller's access for as long as a copy
// of its lease exists.
using AccessLease = std::shared_ptr<const std::vector<std::string>>;
AccessLease lease_access(std::vector<std::string> access);

// What this process sends with a request: each leased access once, or its own if there is none.
std::vector<std::string> known_access();

}  // namespace aenv::cache
