#pragma once

#include <string>

#include "base/environment.h"
#include "image/repo/url.h"

namespace aenv::repo {

// Returns the proxy for a URL, or an empty string. It reads the same variables as curl, in the same order. We
// choose the proxy ourselves, because the environment may be a caller's and not this process's, and because a
// ConnectionGuard must know the choice.
std::string proxy_for(const UrlParts& url, const Environment& environment);

Environment without_proxies(const Environment& environment);

}  // namespace aenv::repo
