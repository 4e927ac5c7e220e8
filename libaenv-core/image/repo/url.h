#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace aenv::repo {

struct UrlParts {
  bool uses_tls = false;
  std::string host;       // in lower case; an IPv6 address has no brackets
  uint16_t port = 0;      // the scheme's own if the URL has none
  std::string authority;  // "host[:port]" for a Host header, which leaves out the scheme's own port
  std::string path;       // as it is written, and "/" if there is none
  std::string query;

  // Anything but an http or https URL is kDamaged.
  static UrlParts parse(const std::string& url);
};

// The absolute form of `target`, which may be relative to `base`. Anything but an http or https URL is
// kDamaged.
std::string resolve_url(const std::string& base, const std::string& target);
// "scheme://host:port", in lower case and with the port spelt out. Credentials are valid for one origin.
std::string origin_of(const std::string& url);
// "host[:port]" as written. Messages show no more than this, because the rest may hold a signature.
std::string host_of(std::string_view url);

// Escapes all but unreserved characters; escape_path keeps slashes too.
std::string escape_value(std::string_view text);
std::string escape_path(std::string_view text);
std::string with_query(std::string url, std::string_view key, std::string_view value);

}  // namespace aenv::repo
