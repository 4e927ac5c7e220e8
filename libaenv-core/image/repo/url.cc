#include "image/repo/url.h"

#include <curl/curl.h>

#include <cctype>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace aenv::repo {
namespace {

class ParsedUrl {
 public:
  explicit ParsedUrl(const std::string& url) { move_to(url); }

  void move_to(const std::string& url) {
    if (curl_url_set(handle_.get(), CURLUPART_URL, url.c_str(), CURLU_PATH_AS_IS) != CURLUE_OK ||
        (part(CURLUPART_SCHEME) != "http" && part(CURLUPART_SCHEME) != "https")) {
      fail(ErrorCode::kDamaged, "'{}' is not an http or https URL", printable(url.substr(0, url.find('?'))));
    }
  }

  [[nodiscard]] std::string part(CURLUPart which, unsigned flags = 0) const {
    char* text = nullptr;
    if (curl_url_get(handle_.get(), which, &text, flags) != CURLUE_OK) return "";
    return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
  }

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> handle_{curl_url(), curl_url_cleanup};
};

bool unreserved(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_' || letter == '~';
}

}  // namespace

UrlParts UrlParts::parse(const std::string& url) {
  const ParsedUrl parsed(url);
  const std::string host = to_lower(parsed.part(CURLUPART_HOST));
  const std::string unusual_port = parsed.part(CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return {.uses_tls = parsed.part(CURLUPART_SCHEME) == "https",
          .host = host.starts_with('[') ? host.substr(1, host.size() - 2) : host,
          .port = static_cast<uint16_t>(
              parse_unsigned(parsed.part(CURLUPART_PORT, CURLU_DEFAULT_PORT)).value_or(0)),
          .authority = unusual_port.empty() ? host : host + ":" + unusual_port,
          .path = parsed.part(CURLUPART_PATH),
          .query = parsed.part(CURLUPART_QUERY)};
}

std::string resolve_url(const std::string& base, const std::string& target) {
  ParsedUrl url(base);
  url.move_to(target);
  return url.part(CURLUPART_URL);
}

std::string origin_of(const std::string& url) {
  const ParsedUrl parsed(url);
  return to_lower(parsed.part(CURLUPART_SCHEME) + "://" + parsed.part(CURLUPART_HOST) + ":" +
                  parsed.part(CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

std::string host_of(std::string_view url) {
  if (const size_t scheme_end = url.find("://"); scheme_end != std::string_view::npos) {
    url.remove_prefix(scheme_end + 3);
  }
  url = url.substr(0, url.find_first_of("/?#"));
  return std::string(url.substr(url.rfind('@') + 1));
}

std::string escape_value(std::string_view text) { return percent_encode(text, unreserved); }

std::string escape_path(std::string_view text) {
  return percent_encode(text, [](unsigned char letter) { return unreserved(letter) || letter == '/'; });
}

std::string with_query(std::string url, std::string_view key, std::string_view value) {
  url += url.find('?') == std::string::npos ? '?' : '&';
  return url.append(key) + "=" + escape_value(value);
}

}  // namespace aenv::repo
