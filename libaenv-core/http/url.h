#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace aenv::http {

// Where a server is.
struct Url {
  bool secure = false;
  std::string host;  // a name, or an address without brackets
  uint16_t port = 0;

  // Parses "http[s]://HOST[:PORT][/]". Anything else is kUsage.
  static Url parse(std::string_view text);

  // "HOST:PORT"
  [[nodiscard]] std::string authority() const;
  [[nodiscard]] std::string text() const;

  bool operator==(const Url&) const = default;
};

}  // namespace aenv::http
