#include "cluster/etcd_endpoint.h"

#include <cstdlib>

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "http/status.h"
#include "net/loopback.h"

namespace aenv::cluster {
namespace {

constexpr std::chrono::seconds kConnectTimeout{1};
constexpr std::chrono::seconds kCallTimeout{3};
constexpr size_t kMaxAnswerBytes = 512 * kMiB;
// The gRPC status with which etcd answers a login while authentication is turned off.
constexpr int kFailedPrecondition = 9;

// Whether the failure may be temporary. etcd's gateway answers 408 for a call that etcd cancelled, as it does
// when it stops.
bool may_be_temporary(const http::Response& response) {
  return response.head.status >= 500 || response.head.status == 408;
}

[[noreturn]] void report_failure(const http::Url& url, std::string_view message) {
  fail(ErrorCode::kUpstreamFailed, "etcd at {} fails: {}", url.authority(), message);
}

[[noreturn]] void fail_unprotected(std::string_view url, std::string_view fault) {
  fail(ErrorCode::kEtcdUnprotected,
       "etcd at {} {}, so whoever reaches it could join the cluster; give it TLS and either "
       "--client-cert-auth or a user, "
       "as aenv-cluster(7) shows, or on a private test network pass --allow-insecure etcd",
       url, fault);
}

bool has_grpc_status(const http::Response& response, int status) {
  const Json json = Json::parse(response.body, nullptr, false);
  return json.is_object() && json.contains("code") && json["code"] == status;
}

// Builds a read of the key that needs no etcd leader, and that only counts the key instead of returning its
// value.
http::Request probe_of(const std::string& key) {
  return {"POST",
          "/v3/kv/range",
          {},
          dump_json({{"key", to_base64(key)}, {"count_only", true}, {"serializable", true}})};
}

// Appends the member's HTTP URLs in that field, except those on loopback. A member may also list Unix
// sockets, which are skipped.
void add_beyond_loopback(const Json& member, const char* field, std::vector<std::string>& urls) {
  for (const std::string& text : member.value(field, std::vector<std::string>())) {
    if (text.starts_with("http") && !net::is_loopback(http::Url::parse(text).host)) urls.push_back(text);
  }
}

std::optional<http::Tls> tls_for(const http::Url& url, const http::Tls::ClientFiles& files) {
  return url.secure ? std::optional(http::Tls::client(files)) : std::nullopt;
}

}  // namespace

EtcdEndpoint::EtcdEndpoint(const http::Url& url, const EtcdOptions& options, std::string probed_key)
    : options_(options),
      probed_key_(std::move(probed_key)),
      client_(url, tls_for(url, options.tls), "etcd at " + url.authority(), kConnectTimeout),
      is_accepted_(options.allow_insecure) {}

http::Response EtcdEndpoint::send(const http::Request& request) {
  http::Response response = client_.send(request, Deadline::after(kCallTimeout), kMaxAnswerBytes);
  has_answered_ = true;
  return response;
}

std::string EtcdEndpoint::log_in() {
  const http::Response response =
      send({"POST",
            "/v3/auth/authenticate",
            {{"Grpc-Metadata-Hasleader", "true"}, {"Idempotency-Key", "any"}},
            dump_json({{"name", options_.user}, {"password", options_.password}})});
  if (response.ok()) return parse_json(response.body, "etcd's answer").value("token", "");
  // A login succeeds with no token while authentication is off. An operator can thus give the nodes their
  // password first, and turn authentication on afterwards.
  if (has_grpc_status(response, kFailedPrecondition)) return "";
  if (may_be_temporary(response)) report_failure(url(), response.message());
  throw Error(ErrorCode::kEtcdRefused,
              fmt::format("etcd refuses the user '{}': {}", options_.user, response.message()));
}

http::Request EtcdEndpoint::request_for(const std::string& path, const Json& body) {
  // With Grpc-Metadata-Hasleader, an etcd member that is cut off from the others fails at once, and ends its
  // watches. With Idempotency-Key, our HTTP client repeats a call if the connection that it reused turns out
  // to be closed. Repeating a call does no harm.
  http::Request request{"POST",
                        "/v3/" + path,
                        {{"Grpc-Metadata-Hasleader", "true"}, {"Idempotency-Key", "any"}},
                        dump_json(body)};
  if (options_.user.empty()) return request;
  std::unique_lock lock(token_mutex_);
  if (!token_) {
    lock.unlock();
    std::string token = log_in();
    lock.lock();
    token_ = std::move(token);
  }
  if (!token_->empty()) request.headers.emplace_back("Authorization", *token_);
  return request;
}

Json EtcdEndpoint::call(const std::string& path, const Json& body) {
  check_protected();
  for (bool may_log_in = !options_.user.empty();; may_log_in = false) {
    const http::Response response = send(request_for(path, body));
    if (response.ok()) {
      Json answer = parse_json(response.body, "the answer of " + url().text());
      if (!answer.is_object() || answer.contains("error")) report_failure(url(), trim(response.body));
      return answer;
    }
    // Log in again and retry once, since the token may be stale: tokens expire, and any change of etcd's
    // roles invalidates them. Before 3.4.19 and 3.5.2, etcd reports an invalidated token with status 500.
    // Only status 503, for a missing leader, is sure to have another cause.
    if (may_log_in && response.head.status != 503) {
      const std::lock_guard lock(token_mutex_);
      token_.reset();
    } else if (may_be_temporary(response)) {
      report_failure(url(), response.message());
    } else if (response.head.status == 404 && !Json::accept(response.body)) {
      throw Error(ErrorCode::kEtcdRefused,
                  fmt::format("etcd at {} serves no JSON gateway; it needs version 3.4 or later, and "
                              "`enable-grpc-gateway: true` if it has a configuration file",
                              url().authority()));
    } else {
      throw Error(ErrorCode::kEtcdRefused,
                  fmt::format("etcd at {} refuses: {}", url().authority(), response.message()));
    }
  }
}

http::Client::Answer EtcdEndpoint::open_stream(const std::string& path, const Json& body) {
  check_protected();
  return client_.ask(request_for(path, body), Deadline::after(kCallTimeout));
}

std::optional<double> EtcdEndpoint::gauge(std::string_view name) {
  const http::Response response = send({"GET", "/metrics"});
  if (!response.ok()) return std::nullopt;
  const std::string start = fmt::format("{} ", name);
  for (const std::string_view line : split(response.body, '\n')) {
    if (line.starts_with(start)) return std::strtod(std::string(line.substr(start.size())).c_str(), nullptr);
  }
  return std::nullopt;
}

// Whether etcd serves a client that has no credentials. This asks without a password, and then, if we have a
// client certificate, also without the certificate.
bool EtcdEndpoint::answers_strangers() {
  const auto is_served = [&](const http::Response& response) {
    if (may_be_temporary(response)) report_failure(url(), response.message());
    return response.ok();
  };
  const http::Request probe = probe_of(probed_key_);
  if (!is_served(send(probe))) return false;
  if (options_.tls.certificate.empty()) return true;
  http::Response response;
  try {
    http::Client stranger(url(), tls_for(url(), {.authorities = options_.tls.authorities}), "etcd");
    response = stranger.send(probe, Deadline::after(kCallTimeout));
  } catch (const Error& error) {
    if (!http::is_server_failure(error) || error.code() == ErrorCode::kUpstreamTimeout) throw;
    // etcd has closed the connection of the client without a certificate. That was a refusal, unless etcd has
    // just stopped, in which case the next line throws.
    send(probe);
    return false;
  }
  return is_served(response);
}

EtcdEndpoint::MemberUrls EtcdEndpoint::list_members() {
  const http::Response response = send(request_for("cluster/member/list", Json::object()));
  if (may_be_temporary(response)) report_failure(url(), response.message());
  if (!response.ok()) return {};
  const Json answer = parse_json(response.body, "etcd's list of members");
  return decoding("etcd's list of members", [&] {
    MemberUrls urls;
    const Json members = answer.value("members", Json::array());
    for (const Json& member : members) {
      add_beyond_loopback(member, "clientURLs", urls.for_clients);
      // If etcd has only one member, its peer URLs carry no data and need no check.
      if (members.size() > 1) add_beyond_loopback(member, "peerURLs", urls.for_peers);
    }
    return urls;
  });
}

void EtcdEndpoint::check_protected() {
  if (is_accepted_) return;
  const bool is_local = net::is_loopback(url().host);
  if (!is_local && !url().secure)
    fail_unprotected(url().text(), "would carry the cluster's secret unencrypted");
  const bool is_open = answers_strangers();
  if (is_open && !is_local) fail_unprotected(url().text(), "answers without credentials");
  const MemberUrls urls = list_members();
  if (is_open && !urls.for_clients.empty())
    fail_unprotected(url().text(),
                     "answers without credentials, and serves " + urls.for_clients.front() + " too");
  for (const std::string& peer : urls.for_peers) {
    if (peer.starts_with("http://")) fail_unprotected(url().text(), "copies its keys unencrypted to " + peer);
  }
  is_accepted_ = true;
}

}  // namespace aenv::cluster
