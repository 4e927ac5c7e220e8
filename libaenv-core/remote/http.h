#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/error.h"
#include "remote/network_options.h"
#include "remote/transfer.h"

namespace aenv::remote {

// What proves who is asking. It is sent to the request's own origin and nowhere else.
struct HttpCredentials {
  std::vector<std::string> headers;
  std::string s3_region;  // if set, the request is signed for S3 there, with the key below
  std::string key_id;
  std::string secret_key;
};

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  std::vector<std::string> headers;  // "Name: value"
  HttpCredentials credentials;
  // At most one of these.
  std::string body;
  std::optional<FileRange> body_file;
  bool body_is_secret = false;  // so no redirect may take it to another origin
  // With both of these, a successful response gives exactly that range to the sink.
  std::optional<ByteRange> range;
  Sink sink;
  // Without them the body is collected, and a longer one is kDamaged.
  uint64_t max_body_bytes = 4 * kMiB;
  Patience patience;
};

struct HttpResponse {
  long status = 0;
  std::string url;                                               // after redirects
  std::multimap<std::string, std::string, std::less<>> headers;  // with names in lower case
  std::string body;

  [[nodiscard]] bool ok() const { return status >= 200 && status < 300; }
  // Empty if there is none.
  [[nodiscard]] std::string header(std::string_view name) const;
};

struct TlsFiles {
  std::vector<Path> authorities;  // besides the system's
  Path client_certificate;
  Path client_key;
};

// Thread-safe. Connections are kept, one for each request that was ever in flight at once. Proxies come from
// the options' environment. What the options' guard refuses is ConnectionDenied.
class HttpClient {
 public:
  explicit HttpClient(const NetworkOptions& options, TlsFiles tls = {});
  ~HttpClient();

  // Follows redirects, resumes a cut range, and retries with back-off after network faults, 408, 429 and 5xx.
  // When the retries run out the error is kRetry. Any other status is returned.
  HttpResponse send(const HttpRequest& request);

 private:
  class Exchange;
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle take_handle();
  void configure(void* handle, const HttpRequest& request) const;
  HttpResponse follow_redirects(const HttpRequest& request, uint64_t& delivered_bytes);

  Milliseconds timeout_;
  unsigned retries_;
  Environment environment_;
  std::shared_ptr<const ConnectionGuard> guard_;
  TlsFiles tls_;
  const std::optional<Path> system_authorities_;
  std::string authorities_;  // PEM; empty for the system's alone
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

// The error for a response that the caller did not want: kNotFound for 404, else kFailed. `detail` is the
// server's own explanation.
[[nodiscard]] Error unexpected_status(const HttpResponse& response, std::string_view detail);

}  // namespace aenv::remote
