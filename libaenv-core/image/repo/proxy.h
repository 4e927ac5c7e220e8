#pragma once

#include <string>

#include "base/environment.h"
#include "image/repo/url.h"

namespace aenv::repo {

// The proxy through which a URL is reached, or nothing. The variables and their order are curl's. We choose
// in libcurl's place because the environment may be a caller's, and because a guard must know the choice.
std::string proxy_for(const UrlParts& url, const Environment& environment);

Environment without_proxies(const Environment& environment);

}  // namespace aenv::repo
