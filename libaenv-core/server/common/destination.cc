#include "server/common/destination.h"

#include <atomic>
#include <mutex>

#include "base/base64.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/wall_time.h"
#include "net/address.h"
#include "vm/model/record.h"

namespace aenv::server {
namespace {

std::optional<Destination> destination_by_host(const Exchange& exchange) {
  const std::string host = to_lower(exchange.header("Host").value_or(""));
  const size_t dash = host.find('-');
  const size_t dot = host.find('.');
  if (dot == std::string::npos || dash > dot || !parse_unsigned(host.substr(0, dash))) return std::nullopt;
  const std::string id = host.substr(dash + 1, dot - dash - 1);
  if (!vm::VmId::parse(id)) return std::nullopt;
  return Destination{id, net::parse_port(host.substr(0, dash))};
}

std::optional<Destination> destination_by_headers(const Exchange& exchange) {
  const auto either = [&](std::string_view name, std::string_view synonym) {
    return exchange.header(name) ? exchange.header(name) : exchange.header(synonym);
  };
  const auto id = either("E2b-Sandbox-Id", "X-Agentenv-Sandbox-Id");
  const auto port = either("E2b-Sandbox-Port", "X-Agentenv-Target-Port");
  if (!id && port) fail(ErrorCode::kUsage, "E2b-Sandbox-Port needs E2b-Sandbox-Id");
  if (!id) return std::nullopt;
  return Destination{
      *id, port ? with_context("E2b-Sandbox-Port", [&] { return net::parse_port(*port); }) : kEnvdPort, true};
}

// A link's signature is the SHA-256 of `before_token`, the sandbox's access token and `after_token`.
struct SignedLink {
  std::string before_token;
  std::string after_token;
  std::string digest;

  // Returns nullopt unless the request has a well-formed signature. An expired signature is kUnauthorized.
  static std::optional<SignedLink> of(const Exchange& exchange) {
    constexpr std::string_view kVersion = "v1_";
    auto signature = may_be_signed_link(exchange) ? exchange.query("signature") : std::nullopt;
    if (!signature) return std::nullopt;
    const auto end = exchange.query_number("signature_expiration", 0, INT64_MAX);
    if (end && static_cast<int64_t>(*end) < unix_seconds(wall_time()))
      fail(ErrorCode::kUnauthorized, "the signature has expired");
    if (!signature->starts_with(kVersion)) return std::nullopt;
    // Some clients do not escape the plus signs of base64, which query decoding then turns into spaces.
    std::ranges::replace(*signature, ' ', '+');
    const auto digest = from_base64(signature->substr(kVersion.size()) + "=");
    if (!digest || digest->size() != Digest::Bytes().size()) return std::nullopt;
    return SignedLink{fmt::format("{}:{}:{}:", exchange.query("path").value_or(""),
                                  exchange.head().method == "GET" ? "read" : "write",
                                  exchange.query("username").value_or("")),
                      end ? fmt::format(":{}", *end) : "", *digest};
  }

  [[nodiscard]] bool is_for(const Credentials& credentials, std::string_view sandbox_id) const {
    const std::string token = credentials.token(Credentials::Purpose::kEnvd, sandbox_id);
    return same_secret(digest, as_text(sha256(before_token + token + after_token).bytes()));
  }
};

}  // namespace

std::optional<Destination> stated_destination(const Exchange& exchange) {
  auto destination = destination_by_host(exchange);
  return destination ? destination : destination_by_headers(exchange);
}

bool is_signed_for(const Credentials& credentials, const Exchange& exchange, std::string_view sandbox_id) {
  const auto link = SignedLink::of(exchange);
  return link && link->is_for(credentials, sandbox_id);
}

std::string find_signer(const Credentials& credentials, const Exchange& exchange, size_t max_waiting,
                        const std::function<std::vector<std::string>()>& list_sandboxes) {
  // The mutex guards no data. It keeps concurrent searches from using more than one CPU.
  static std::mutex mutex;
  static std::atomic<size_t> waiting = 0;
  if (const auto link = SignedLink::of(exchange)) {
    const ScopeExit leave([] { --waiting; });
    if (++waiting > max_waiting) fail(ErrorCode::kOverloaded, "too many signed links are being checked");
    const std::lock_guard lock(mutex);
    for (const std::string& id : list_sandboxes()) {
      if (link->is_for(credentials, id)) return id;
    }
  }
  fail(ErrorCode::kUnauthorized, "the signature is missing, or is that of no sandbox");
}

}  // namespace aenv::server
