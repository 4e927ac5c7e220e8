#include "image/repo/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <condition_variable>

#include "base/distribution.h"
#include "base/random.h"
#include "base/text.h"
#include "image/repo/proxy.h"
#include "image/repo/route.h"
#include "image/repo/sigv4.h"
#include "image/repo/url.h"

namespace aenv::repo {
namespace {

constexpr int kMaxRedirects = 10;
constexpr size_t kMaxErrorBodyBytes = 64 * kKiB;
constexpr size_t kMaxHeaders = 500;
constexpr size_t kMaxHeaderBytes = 256 * kKiB;  // of all together, with those of interim responses
// A body that is collected must arrive within this many timeouts, plus what it takes at this rate.
constexpr int kTimeoutsPerDocument = 10;
constexpr uint64_t kMinDocumentBytesPerSecond = 64 * kKiB;
constexpr Milliseconds kFirstBackOff{250};
constexpr Milliseconds kMaxBackOff{10'000};
// A server that asks for a longer wait than this gets no retry.
constexpr Milliseconds kMaxRetryAfter{60'000};
// If nothing listens at the address, or the name is unknown, a mistake is likelier than an outage, so there
// are fewer retries.
constexpr unsigned kRetriesWhenUnreachable = 2;

using StringList = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

bool worth_retrying(long status) {
  return status == 408 || status == 429 || (status >= 500 && status != 501);
}
bool is_redirect(long status) { return (status >= 301 && status <= 303) || status == 307 || status == 308; }

Error transport_error(CURLcode code, const std::string& url, std::string_view detail) {
  const std::string message =
      host_of(url) + ": " + printable(detail.empty() ? curl_easy_strerror(code) : detail);
  switch (code) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
      return {ErrorCode::kUnreachable, message};
    case CURLE_PEER_FAILED_VERIFICATION:
      return {ErrorCode::kFailed, message + "; for a private authority, pass --ca-file"};
    case CURLE_SSL_CONNECT_ERROR:
      // libcurl has one code for every failed handshake. Only OpenSSL's text shows that the server speaks
      // plain HTTP.
      if (detail.find("wrong version number") == std::string_view::npos) return {ErrorCode::kRetry, message};
      return {ErrorCode::kFailed, host_of(url) + " does not speak TLS; if that is meant, pass --plain-http"};
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_SEND_FAIL_REWIND:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
    case CURLE_ABORTED_BY_CALLBACK:
      return {ErrorCode::kRetry, message};
    default:
      return {ErrorCode::kFailed, message};
  }
}

Milliseconds back_off(unsigned failures) {
  const Milliseconds full = std::min(kMaxBackOff, kFirstBackOff * (1 << std::min(failures, 10U)));
  // Add jitter, so that clients that failed together do not retry together.
  return full - full * static_cast<unsigned char>(random_bytes(1)[0]) / 1024;
}

Milliseconds retry_after(const HttpResponse& response) {
  const std::string value = response.header("retry-after");
  if (const auto seconds = parse_unsigned(value))
    return std::chrono::seconds(std::min<uint64_t>(*seconds, INT_MAX));
  return std::chrono::seconds(std::max<time_t>(0, curl_getdate(value.c_str(), nullptr) - std::time(nullptr)));
}

Error overloaded(const HttpResponse& response) {
  if (response.status != 429) {
    return {ErrorCode::kRetry, fmt::format("{} answered with status {}; try again later",
                                           host_of(response.url), response.status)};
  }
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(retry_after(response)).count();
  return {ErrorCode::kRetry, fmt::format("rate limited by {}; try again {}", host_of(response.url),
                                         seconds > 0 ? fmt::format("in {} s", seconds) : "later")};
}

// Sleeps for `length`, and returns true. Returns false at once if the wait would pass the deadline or
// kMaxRetryAfter, and as soon as a stop is requested.
bool pause(Milliseconds length, const TransferLimit& limit) {
  if (length > kMaxRetryAfter || Deadline::after(length) > limit.deadline) return false;
  std::mutex mutex;  // guards nothing: a wait that a stop can interrupt needs a lock
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, limit.stop, length, [] { return false; });
  return !limit.stop.stop_requested();
}

}  // namespace

// One request and its response.
class HttpClient::Exchange {
 public:
  // `delivered_bytes` counts what the sink has had, over all attempts.
  Exchange(CURL* handle, const HttpRequest& request, const std::string& url, ConnectionRoute& route,
           uint64_t& delivered_bytes)
      : handle_(handle),
        request_(request),
        route_(route),
        response_{.url = url},
        delivered_bytes_(delivered_bytes) {}

  HttpResponse run(bool with_credentials) {
    std::array<char, CURL_ERROR_SIZE> detail{};
    curl_easy_setopt(handle_, CURLOPT_ERRORBUFFER, detail.data());
    const ScopeExit forget_pointers([&] { curl_easy_reset(handle_); });
    set_route();
    set_request();
    if (with_credentials) set_credentials();
    curl_easy_setopt(handle_, CURLOPT_HTTPHEADER, headers_.get());
    set_callbacks();

    const CURLcode code = curl_easy_perform(handle_);
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK) route_.check_denial();
    check_proxy(code);
    if (code != CURLE_OK && !stopped_early_) throw transport_error(code, response_.url, detail.data());
    if (response_.ok() && request_.range && wanted_bytes() > 0) {
      // A resource that the server itself calls too short will not be any longer on a retry.
      const std::string stated =
          response_.header(response_.status == 206 ? "content-range" : "content-length");
      const bool too_short = parse_unsigned(stated.substr(stated.find('/') + 1)).value_or(UINT64_MAX) <
                             request_.range->end_bytes();
      fail(too_short ? ErrorCode::kDamaged : ErrorCode::kRetry, "{} sent {} bytes too few",
           host_of(response_.url), wanted_bytes());
    }
    return std::move(response_);
  }

 private:
  [[nodiscard]] uint64_t next_offset_bytes() const { return request_.range->offset_bytes + delivered_bytes_; }
  [[nodiscard]] uint64_t wanted_bytes() const { return request_.range->length_bytes - delivered_bytes_; }

  // libcurl reports a refused tunnel as a fault of the network, which would be retried.
  void check_proxy(CURLcode code) const {
    long status = response_.status == 407 ? 407 : 0;
    if (code != CURLE_OK && status == 0) curl_easy_getinfo(handle_, CURLINFO_HTTP_CONNECTCODE, &status);
    if (status < 400 || worth_retrying(status)) return;
    fail(ErrorCode::kFailed, "the proxy refuses the way to {} with status {}; check {}_proxy and no_proxy",
         host_of(response_.url), status, response_.url.starts_with("https:") ? "https" : "http");
  }

  void add_header(const std::string& line) {
    if (line.find_first_of(std::string_view("\r\n\0", 3)) != std::string::npos) {
      fail(ErrorCode::kDamaged, "the {} header would hold a line break", line.substr(0, line.find(':')));
    }
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }

  void set_route() {
    curl_easy_setopt(handle_, CURLOPT_PROXY, route_.proxy().c_str());
    curl_easy_setopt(handle_, CURLOPT_NOPROXY, "");
    if (!route_.pinned_endpoint().empty()) {
      connect_to_.reset(curl_slist_append(nullptr, ("::" + route_.pinned_endpoint()).c_str()));
      if (!connect_to_) throw std::bad_alloc();
      curl_easy_setopt(handle_, CURLOPT_CONNECT_TO, connect_to_.get());
    }
    curl_easy_setopt(handle_, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(handle_, CURLOPT_OPENSOCKETDATA, this);
  }

  // libcurl calls this with the very address that it is about to connect to, so the address that is checked
  // cannot differ from the one that is used.
  static curl_socket_t open_socket(void* self, curlsocktype /*purpose*/, curl_sockaddr* address) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      if (exchange.route_.may_connect(&address->addr))
        return ::socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    } catch (...) {
      exchange.failure_ = std::current_exception();
    }
    return CURL_SOCKET_BAD;
  }

  void set_request() {
    curl_easy_setopt(handle_, CURLOPT_URL, response_.url.c_str());
    if (request_.method == "HEAD") {
      curl_easy_setopt(handle_, CURLOPT_NOBODY, 1L);
    } else if (request_.method != "GET") {
      curl_easy_setopt(handle_, CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    }
    if (request_.body_file) {
      curl_easy_setopt(handle_, CURLOPT_UPLOAD, 1L);
      curl_easy_setopt(handle_, CURLOPT_INFILESIZE_LARGE,
                       static_cast<curl_off_t>(request_.body_file->range.length_bytes));
    } else if (request_.method == "PUT" || request_.method == "POST") {
      curl_easy_setopt(handle_, CURLOPT_POSTFIELDS, request_.body.data());
      curl_easy_setopt(handle_, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
    }
    for (const std::string& line : request_.headers) add_header(line);
    if (request_.range && wanted_bytes() > 0) {
      add_header(
          fmt::format("Range: bytes={}-{}", next_offset_bytes(), next_offset_bytes() + wanted_bytes() - 1));
    }
  }

  void set_credentials() {
    const HttpCredentials& credentials = request_.credentials;
    for (const std::string& line : credentials.headers) add_header(line);
    if (credentials.aws_region.empty()) return;
    for (const std::string& line : signature_headers(request_, response_.url, std::time(nullptr)))
      add_header(line);
  }

  // Exceptions must not unwind through the C library, so they are stored in failure_ and rethrown later.
  template <size_t (Exchange::*kMethod)(std::span<char>)>
  static size_t callback(char* data, size_t size, size_t count, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      return (exchange.*kMethod)({data, size * count});
    } catch (...) {
      exchange.failure_ = std::current_exception();
      return CURL_READFUNC_ABORT;
    }
  }

  void set_callbacks() {
    curl_easy_setopt(handle_, CURLOPT_HEADERFUNCTION, callback<&Exchange::take_header>);
    curl_easy_setopt(handle_, CURLOPT_WRITEFUNCTION, callback<&Exchange::take_body>);
    curl_easy_setopt(handle_, CURLOPT_READFUNCTION, callback<&Exchange::give_body>);
    const curl_xferinfo_callback check_stop = [](void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
      return static_cast<Exchange*>(self)->request_.limit.stop.stop_requested() ? 1 : 0;
    };
    curl_easy_setopt(handle_, CURLOPT_XFERINFOFUNCTION, check_stop);
    curl_easy_setopt(handle_, CURLOPT_NOPROGRESS, 0L);
    for (const CURLoption option :
         {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_XFERINFODATA}) {
      curl_easy_setopt(handle_, option, this);
    }
  }

  size_t give_body(std::span<char> buffer) {
    const FileRange& file = request_.body_file.value();
    const size_t count = std::min<uint64_t>(buffer.size(), file.range.length_bytes - sent_bytes_);
    pread_exact(file.fd, std::as_writable_bytes(buffer.first(count)), file.range.offset_bytes + sent_bytes_,
                "the file to upload");
    sent_bytes_ += count;
    return count;
  }

  size_t take_header(std::span<char> raw) {
    const std::string_view line(raw.data(), raw.size());
    const size_t colon = line.find(':');
    header_bytes_ += line.size();
    if (header_bytes_ > kMaxHeaderBytes)
      fail(ErrorCode::kDamaged, "{} sent over {} bytes of headers", host_of(response_.url), kMaxHeaderBytes);
    if (line.starts_with("HTTP/")) {
      response_.headers.clear();
      curl_easy_getinfo(handle_, CURLINFO_RESPONSE_CODE, &response_.status);
    } else if (colon != std::string_view::npos) {
      if (response_.headers.size() == kMaxHeaders) {
        fail(ErrorCode::kDamaged, "{} sent over {} headers", host_of(response_.url), kMaxHeaders);
      }
      response_.headers.emplace(to_lower(line.substr(0, colon)), trim(line.substr(colon + 1)));
    }
    return raw.size();
  }

  // Where in the resource the body starts: a server may ignore Range and send all of it.
  [[nodiscard]] uint64_t body_offset_bytes() const {
    if (response_.status != 206) return 0;
    const std::string range = response_.header("content-range");
    const size_t start = range.find(' ') + 1;
    const auto first = parse_unsigned(std::string_view(range).substr(start, range.find('-') - start));
    if (!first || *first > next_offset_bytes()) {
      fail(ErrorCode::kDamaged, "{} sent another range than was asked for", host_of(response_.url));
    }
    return *first;
  }

  size_t take_body(std::span<char> data) {
    if (response_.ok() && request_.range) {
      if (!skip_bytes_) skip_bytes_ = next_offset_bytes() - body_offset_bytes();
      const size_t skipped = std::min<uint64_t>(*skip_bytes_, data.size());
      const size_t count = std::min<uint64_t>(wanted_bytes(), data.size() - skipped);
      *skip_bytes_ -= skipped;
      if (count > 0) request_.sink(std::as_bytes(data.subspan(skipped, count)));
      delivered_bytes_ += count;
      stopped_early_ = skipped + count < data.size();
    } else if (response_.ok() &&
               response_.body.size() + response_.stored_bytes + data.size() > request_.max_body_bytes) {
      fail(ErrorCode::kDamaged, "{} sent more than the limit of {} bytes", host_of(response_.url),
           request_.max_body_bytes);
    } else if (response_.ok() && request_.store_body) {
      request_.store_body(std::as_bytes(data), response_.stored_bytes);
      response_.stored_bytes += data.size();
    } else {
      response_.body.append(data.data(), data.size());
      stopped_early_ = !response_.ok() && response_.body.size() > kMaxErrorBodyBytes;
    }
    return stopped_early_ ? 0 : data.size();
  }

  CURL* handle_;
  const HttpRequest& request_;
  ConnectionRoute& route_;
  HttpResponse response_;
  uint64_t& delivered_bytes_;
  StringList headers_{nullptr, curl_slist_free_all};
  StringList connect_to_{nullptr, curl_slist_free_all};
  uint64_t sent_bytes_ = 0;
  size_t header_bytes_ = 0;
  std::optional<uint64_t> skip_bytes_;
  bool stopped_early_ = false;  // we ended the transfer ourselves, so libcurl's error is no failure
  std::exception_ptr failure_;
};

bool HttpResponse::has_transient_status() const { return worth_retrying(status); }

std::string HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Resumption::Resumption(HttpRequest& request) : request_(request) {
  request_.sink = [this, sink = std::move(request.sink)](ByteView bytes) {
    sink(bytes);
    delivered_bytes_ += bytes.size();
  };
}

bool Resumption::advance() {
  const uint64_t count = std::exchange(delivered_bytes_, 0);
  if (auto& range = request_.range)
    range = ByteRange{range->offset_bytes + count, range->length_bytes - count};
  return count > 0;
}

HttpClient::HttpClient(const NetworkOptions& options, TlsFiles tls)
    : timeout_(options.timeout),
      retries_(options.retries),
      environment_(options.environment),
      guard_(options.guard),
      tls_(std::move(tls)),
      system_authorities_(find_system_authorities()) {
  static std::once_flag initialized;
  std::call_once(initialized, curl_global_init, CURL_GLOBAL_DEFAULT);
  if (!options.ca_file.empty()) tls_.authorities.push_back(options.ca_file);
  if (const Path file = environment_.value("SSL_CERT_FILE"); path_exists(file))
    tls_.authorities.push_back(file);
  if (tls_.authorities.empty()) return;
  if (system_authorities_) authorities_ = read_file(*system_authorities_);
  for (const Path& file : tls_.authorities) {
    const std::string text = read_file(file);
    const size_t start = text.find("-----BEGIN ");
    if (start == std::string::npos) fail(ErrorCode::kDamaged, "{} holds no PEM certificate", file.native());
    authorities_ += "\n" + text.substr(start);
  }
}

HttpClient::~HttpClient() = default;

HttpClient::Handle HttpClient::take_handle() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) idle_.emplace_back(curl_easy_init(), curl_easy_cleanup);
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  if (!handle) throw std::bad_alloc();
  return handle;
}

void HttpClient::configure(void* handle, const HttpRequest& request) const {
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
#else
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "aenv");
  curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
  curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, long{256 * kKiB});
  curl_easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, long{256 * kKiB});
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, long{timeout_.count()});
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 16L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME,
                   long{std::chrono::ceil<std::chrono::seconds>(timeout_ + request.work_time).count()});
  Deadline deadline = request.limit.deadline;
  if (!request.range && !request.body_file) {
    const uint64_t size_bytes = request.max_body_bytes + request.body.size();
    const std::chrono::seconds transfer_time(static_cast<int64_t>(size_bytes / kMinDocumentBytesPerSecond));
    deadline = std::min(deadline,
                        Deadline::after(timeout_ * kTimeoutsPerDocument + request.work_time + transfer_time));
  }
  if (const int left_ms = deadline.poll_timeout_ms(); left_ms >= 0)
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, std::max<long>(left_ms, 1));
  if (!authorities_.empty()) {
    curl_blob blob{const_cast<char*>(authorities_.data()), authorities_.size(), CURL_BLOB_NOCOPY};
    curl_easy_setopt(handle, CURLOPT_CAINFO_BLOB, &blob);
  } else if (system_authorities_) {
    curl_easy_setopt(handle, CURLOPT_CAINFO, system_authorities_->c_str());
  }
  if (!tls_.client_certificate.empty()) {
    curl_easy_setopt(handle, CURLOPT_SSLCERT, tls_.client_certificate.c_str());
    curl_easy_setopt(handle, CURLOPT_SSLKEY, tls_.client_key.c_str());
  }
}

HttpResponse HttpClient::follow_redirects(const HttpRequest& request, uint64_t& delivered_bytes) {
  Handle handle = take_handle();
  const ScopeExit give_back([&] {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(handle));
  });
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const UrlParts parts = UrlParts::parse(url);
    ConnectionRoute route(parts, proxy_for(parts, environment_), guard_.get());
    configure(handle.get(), request);
    const bool same_origin = redirects == 0 || origin_of(url) == origin_of(request.url);
    if (!same_origin && request.body_is_secret) {
      fail(ErrorCode::kFailed, "{} redirects our login to {}", host_of(request.url), host_of(url));
    }
    HttpResponse response = Exchange(handle.get(), request, url, route, delivered_bytes).run(same_origin);
    if (!is_redirect(response.status) || response.header("location").empty()) return response;
    url = resolve_url(url, response.header("location"));
    if (response.url.starts_with("https:") && !url.starts_with("https:")) {
      fail(ErrorCode::kFailed, "{} redirects from https to plain http", host_of(response.url));
    }
  }
  fail(ErrorCode::kFailed, "{} redirects more than {} times", host_of(request.url), kMaxRedirects);
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  uint64_t delivered_bytes = 0;
  for (unsigned failures = 0;; ++failures) {
    const uint64_t delivered_before = delivered_bytes;
    Milliseconds asked_to_wait{};
    bool may_resend = request.resend_if_cut;
    try {
      HttpResponse response = follow_redirects(request, delivered_bytes);
      if (!(request.should_retry ? request.should_retry(response) : response.has_transient_status()))
        return response;
      may_resend = true;
      asked_to_wait = retry_after(response);
      throw overloaded(response);
    } catch (const Error& error) {
      if (is_out_of_disk_space(error)) throw;
      if (delivered_bytes > delivered_before) failures = 0;
      const bool unreachable = error.code() == ErrorCode::kUnreachable && delivered_bytes == 0;
      const unsigned allowed = unreachable ? std::min(retries_, kRetriesWhenUnreachable) : retries_;
      if (!error.is_temporary() || !may_resend || failures >= allowed ||
          !pause(std::max(asked_to_wait, back_off(failures)), request.limit)) {
        throw;
      }
    }
  }
}

Milliseconds time_to_store(uint64_t size_bytes) {
  return std::chrono::seconds(static_cast<int64_t>(size_bytes / (8 * kMiB)));
}

std::string resolve_link(const HttpResponse& response, const std::string& target) {
  std::string url = resolve_url(response.url, target);
  if (!response.url.starts_with("https:") || url.starts_with("https:")) return url;
  // A server behind a proxy that terminates TLS often writes its own links with http.
  url.insert(std::string_view("http").size(), "s");
  if (origin_of(url) != origin_of(response.url))
    fail(ErrorCode::kFailed, "{} points from https to plain http at {}", host_of(response.url), host_of(url));
  return url;
}

Error unexpected_status(const HttpResponse& response, std::string_view detail) {
  // 416: the blob is shorter than its manifest says.
  const ErrorCode kind = response.status == 404   ? ErrorCode::kNotFound
                         : response.status == 416 ? ErrorCode::kDamaged
                                                  : ErrorCode::kFailed;
  return {kind, fmt::format("{} answered with status {}{}", host_of(response.url), response.status,
                            detail.empty() ? "" : " (" + printable(detail.substr(0, 200)) + ")")};
}

}  // namespace aenv::repo
