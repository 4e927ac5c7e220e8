#pragma once

#include <memory>
#include <string>
#include <vector>

// The fetcher and the block daemon do not inherit a caller's environment, yet reaching the source of a remote
// layer may need environment variables for a login, a proxy or a certificate. So callers send those variables
// with their requests, and the daemons keep them in memory only. An "access" is one caller's variables, as
// Environment::encode gives them.
namespace aenv::cache {

// A daemon that works for other processes takes a lease on each caller's access. known_access includes that
// access for as long as a copy of the lease exists.
using AccessLease = std::shared_ptr<const std::vector<std::string>>;
AccessLease lease_access(std::vector<std::string> access);

// What this process sends with a request: each leased access once, or the process's own access if none is
// leased.
std::vector<std::string> known_access();

}  // namespace aenv::cache
