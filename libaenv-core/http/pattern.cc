#include "http/pattern.h"

#include "base/text.h"

namespace aenv::http {

std::optional<Parameters> match(std::string_view pattern, const std::vector<std::string_view>& pieces) {
  const std::vector<std::string_view> wanted = split(pattern, '/');
  if (wanted.size() != pieces.size()) return std::nullopt;
  Parameters parameters;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] != "*" ? wanted[i] != pieces[i] : pieces[i].empty()) return std::nullopt;
    if (wanted[i] == "*") parameters.push_back(percent_decode(pieces[i]));
  }
  return parameters;
}

}  // namespace aenv::http
