#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/error.h"
#include "image/repo/network_options.h"
#include "image/repo/transfer.h"

namespace aenv::repo {

// A request's credentials. They are sent to the request's own origin, and to no other that it redirects to.
struct HttpCredentials {
  std::vector<std::string> headers;
  std::string aws_region;  // if set, the request is signed for the service there, with the key below
  std::string aws_service;
  std::string key_id;
  std::string secret_key;
};

struct HttpResponse;

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  std::vector<std::string> headers;  // "Name: value"
  HttpCredentials credentials;
  // Set at most one of `body` and `body_file`.
  std::string body;
  std::optional<FileRange> body_file;
  bool body_is_secret = false;  // if set, no redirect may take the body to another origin
  // If `range` and `sink` are set, a successful response gives exactly that range to the sink.
  std::optional<ByteRange> range;
  Sink sink;
  // Without a range the body is collected, and a body that is longer than this is kDamaged.
  uint64_t max_body_bytes = 4 * kMiB;
  // If set, this collects a successful response's body, in place of memory. A retry starts again at offset 0.
  std::function<void(ByteView, uint64_t offset_bytes)> store_body;
  // Says which responses are transient faults, to be retried. The default is has_transient_status.
  std::function<bool(const HttpResponse&)> should_retry;
  // False for a request that must not be repeated blindly, because the server may have taken a part of it.
  bool resend_if_cut = true;
  // For how long the server may be silent while it works, beyond the usual timeout.
  Milliseconds work_time{};
  TransferLimit limit;
};

struct HttpResponse {
  long status = 0;
  std::string url;                                               // after redirects
  std::multimap<std::string, std::string, std::less<>> headers;  // with names in lower case
  std::string body;
  uint64_t stored_bytes = 0;  // how many bytes went to the request's `store_body`

  [[nodiscard]] bool ok() const { return status >= 200 && status < 300; }
  // Whether the status is 408, 429, or any 5xx but 501.
  [[nodiscard]] bool has_transient_status() const;
  // Returns an empty string if there is no such header.
  [[nodiscard]] std::string header(std::string_view name) const;
};

// Lets a request for a range be sent again, for example with new credentials, without repeating the bytes
// that its sink has already received.
class Resumption {
 public:
  // `request` is borrowed, and its sink works only while this object lives.
  explicit Resumption(HttpRequest& request);
  Resumption(const Resumption&) = delete;
  Resumption& operator=(const Resumption&) = delete;

  // Narrows the request to what is left. Returns whether the sink has had anything since the last call.
  bool advance();

 private:
  HttpRequest& request_;
  uint64_t delivered_bytes_ = 0;
};

struct TlsFiles {
  std::vector<Path> authorities;  // besides the system's
  Path client_certificate;
  Path client_key;
};

// Thread-safe. Connections are kept, one for each request that was ever in flight at once. Proxies come from
// the options' environment. A connection that the options' guard refuses throws kDenied.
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
  // Guards idle_, so that no two requests take the same libcurl handle.
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

// A `work_time` for a request after which the server must store this many bytes.
[[nodiscard]] Milliseconds time_to_store(uint64_t size_bytes);

// The URL that a response points to, as for an upload or a next page. It never leads from https to plain
// http.
[[nodiscard]] std::string resolve_link(const HttpResponse& response, const std::string& target);

// The error for a response that the caller did not want: kNotFound for 404, else kFailed. `detail` is the
// server's own explanation.
[[nodiscard]] Error unexpected_status(const HttpResponse& response, std::string_view detail);

}  // namespace aenv::repo
