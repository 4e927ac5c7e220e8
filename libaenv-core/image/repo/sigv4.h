#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "image/repo/http.h"

namespace aenv::repo {

// The headers that sign a request with AWS Signature Version 4, beyond the credentials' own. The URL's
// path and query must be encoded as escape_path and with_query do.
//
// libcurl can sign too, but differently in each distribution: before 7.87 it ignores the body's hash,
// and 8.14 takes a "+" in a query for a space.
std::vector<std::string> signature_headers(const HttpRequest& request, std::string_view url, std::time_t now);

}  // namespace aenv::repo
