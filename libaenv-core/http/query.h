#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace aenv::http {

// Splits a query such as "a=b+c&d=%26" into its pairs, and decodes each once.
std::vector<std::pair<std::string, std::string>> parse_query(std::string_view query);
// Escapes any bytes, so that they are one piece of a path or a query.
std::string escape(std::string_view bytes);

}  // namespace aenv::http
