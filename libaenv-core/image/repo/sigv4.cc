#include "image/repo/sigv4.h"

#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/sha256.h"
#include "base/text.h"
#include "image/repo/url.h"

namespace aenv::repo {
namespace {

std::string hmac_sha256(std::string_view key, std::string_view text) {
  std::array<unsigned char, 32> code{};
  if (::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()),
             reinterpret_cast<const unsigned char*>(text.data()), text.size(), code.data(),
             nullptr) == nullptr)
    fail(ErrorCode::kFailed, "OpenSSL cannot sign a request");
  return {code.begin(), code.end()};
}

std::string sorted_query(std::string_view query) {
  std::vector<std::string> pairs;
  for (const std::string_view pair : split(query, '&')) pairs.emplace_back(pair);
  std::ranges::sort(pairs, {}, [](const std::string& pair) { return pair.substr(0, pair.find('=')); });
  return join(pairs, "&");
}

}  // namespace

std::vector<std::string> signature_headers(const HttpRequest& request, std::string_view url,
                                           std::time_t now) {
  const HttpCredentials& credentials = request.credentials;
  const UrlParts parts = UrlParts::parse(std::string(url));
  std::tm fields{};
  std::array<char, sizeof "20260101T000000Z"> buffer{};
  std::strftime(buffer.data(), buffer.size(), "%Y%m%dT%H%M%SZ", ::gmtime_r(&now, &fields));
  const std::string time = buffer.data();

  std::map<std::string, std::string> headers{{"host", parts.authority}, {"x-amz-date", time}};
  for (const auto* lines : {&request.headers, &credentials.headers}) {
    for (const std::string_view line : *lines) {
      const std::string name = to_lower(line.substr(0, line.find(':')));
      if (name.starts_with("x-amz-")) headers[name] = trim(line.substr(name.size() + 1));
    }
  }
  std::string listed;
  std::vector<std::string> names;
  for (const auto& [name, value] : headers) {
    listed += fmt::format("{}:{}\n", name, value);
    names.push_back(name);
  }
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, parts.path, sorted_query(parts.query), listed,
                  join(names, ";"), headers["x-amz-content-sha256"]);

  const std::vector<std::string> steps{time.substr(0, 8), credentials.aws_region, credentials.aws_service,
                                       "aws4_request"};
  std::string key = "AWS4" + credentials.secret_key;
  for (const std::string& step : steps) key = hmac_sha256(key, step);
  const std::string scope = join(steps, "/");
  const std::string signature =
      hmac_sha256(key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, sha256(canonical).hex()));
  return {fmt::format("Host: {}", parts.authority), "X-Amz-Date: " + time,
          fmt::format("Authorization: AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                      credentials.key_id, scope, join(names, ";"), to_hex(as_bytes(signature)))};
}

}  // namespace aenv::repo
