#include "net/greeting.h"

#include <set>

#include "base/text.h"
#include "net/policy.h"
#include "net/reader.h"

namespace aenv::net {
namespace {

constexpr char kHandshakeRecord = 22;
constexpr size_t kClientHello = 1;
constexpr size_t kServerNameExtension = 0;
constexpr size_t kVersionAndRandomBytes = 34;

// Returns the name that all the claims give, or an empty string if they differ. With two different names, we
// might check one while the server uses the other.
std::string only_name(const std::vector<std::string_view>& claims) {
  std::set<std::string> names;
  for (const std::string_view claim : claims) names.insert(canonical_name(claim).value_or(""));
  return names.size() == 1 ? *names.begin() : "";
}

std::string server_name(std::string_view body) {
  FieldReader hello(body);
  hello.take(kVersionAndRandomBytes);
  hello.counted(1);  // the session
  hello.counted(2);  // ciphers
  hello.counted(1);  // compression
  std::vector<std::string_view> claims;
  for (FieldReader extensions(hello.counted(2)); extensions.left() > 0;) {
    const size_t type = extensions.number(2);
    FieldReader extension(extensions.counted(2));
    if (type != kServerNameExtension) continue;
    for (FieldReader list(extension.counted(2)); list.left() > 0;) {
      list.take(1);  // the type of name, of which there is one
      claims.push_back(list.counted(2));
    }
  }
  return only_name(claims);
}

// The ClientHello may be spread over several records.
std::optional<Greeting> read_tls(std::string_view bytes) {
  std::string handshake;
  for (FieldReader records(bytes);;) {
    const std::string_view header = records.take(3);
    handshake += records.counted(2);
    if (!records.ok()) return std::nullopt;
    if (header.front() != kHandshakeRecord) return Greeting{Greeting::Protocol::kTls};
    FieldReader message(handshake);
    const size_t type = message.number(1);
    const std::string_view body = message.counted(3);
    if (message.ok())
      return Greeting{Greeting::Protocol::kTls, type == kClientHello ? server_name(body) : ""};
  }
}

std::string_view without_port(std::string_view authority) {
  const size_t colon = authority.rfind(':');
  return colon != std::string_view::npos && parse_unsigned(authority.substr(colon + 1))
             ? authority.substr(0, colon)
             : authority;
}

std::optional<Greeting> read_http(std::string_view bytes) {
  const size_t method_end = bytes.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-");
  if (method_end == std::string_view::npos) return std::nullopt;
  if (method_end == 0 || bytes[method_end] != ' ') return Greeting();
  std::vector<std::string_view> lines = split(bytes, '\n');
  lines.pop_back();  // unfinished
  if (lines.empty()) return std::nullopt;
  const std::vector<std::string_view> words = split(trim(lines[0]), ' ');
  if (words.size() != 3 || !words[2].starts_with("HTTP/")) return Greeting();

  std::vector<std::string_view> claims;
  if (std::string_view target = words[1]; !target.starts_with('/') && target != "*") {
    if (const size_t scheme = target.find("://"); scheme != std::string_view::npos)
      target.remove_prefix(scheme + 3);
    claims.push_back(without_port(target.substr(0, target.find('/'))));
  }
  for (const std::string_view line : std::span(lines).subspan(1)) {
    if (line.empty() || line == "\r") return Greeting{Greeting::Protocol::kHttp, only_name(claims)};
    const size_t colon = line.find(':');
    if (colon != std::string_view::npos && to_lower(trim(line.substr(0, colon))) == "host")
      claims.push_back(without_port(trim(line.substr(colon + 1))));
  }
  return std::nullopt;
}

}  // namespace

std::optional<Greeting> read_greeting(std::string_view bytes) {
  return bytes.starts_with(kHandshakeRecord) ? read_tls(bytes) : read_http(bytes);
}

}  // namespace aenv::net
