#include "image/repo/registry_session.h"

#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "image/repo/timed_lock.h"
#include "image/repo/url.h"

namespace aenv::repo {
namespace {

constexpr uint64_t kDefaultTokenSeconds = 60;
constexpr uint64_t kMaxTokenSeconds = 24 * 3600;
constexpr uint64_t kMaxTokenReplyBytes = 256 * kKiB;
constexpr size_t kMaxActionsBytes = 256;

std::string take_parameter_value(std::string_view& text) {
  std::string value;
  const bool quoted = text.starts_with('"');
  size_t at = quoted ? 1 : 0;
  for (; at < text.size() && text[at] != (quoted ? '"' : ','); ++at) {
    if (quoted && text[at] == '\\' && at + 1 < text.size()) ++at;
    value += text[at];
  }
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(", ", at + 1)));
  return value;
}

// Chooses among a response's challenges, and prefers Bearer to Basic.
Challenge best_challenge(const HttpResponse& response) {
  Challenge best;
  const auto [first, last] = response.headers.equal_range("www-authenticate");
  for (auto header = first; header != last && best.scheme != "bearer"; ++header) {
    Challenge offered = Challenge::parse(header->second);
    if (offered.scheme == "bearer" || offered.scheme == "basic") best = std::move(offered);
  }
  return best;
}

// The message of the first error in a body that has the form that registries use. Any other body is not
// quoted: it is a proxy's page, or may repeat a signed URL.
std::optional<std::string> explanation(const HttpResponse& response) {
  try {
    const Json error = parse_json(response.body, "error").at("errors").at(0);
    return optional_field<std::string>(error, "message").value_or("");
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

Challenge Challenge::parse(std::string_view header) {
  header = trim(header);
  Challenge challenge{.scheme = to_lower(header.substr(0, header.find(' ')))};
  header.remove_prefix(challenge.scheme.size());
  for (size_t equals = 0; (equals = header.find('=')) != std::string_view::npos;) {
    const std::string name = to_lower(trim(header.substr(0, equals)));
    header = trim(header.substr(equals + 1));
    challenge.parameters.emplace(name, take_parameter_value(header));
  }
  return challenge;
}

RegistrySession::RegistrySession(std::string endpoint, std::string registry, std::string repository,
                                 const NetworkOptions& options)
    : endpoint_(std::move(endpoint)),
      registry_(std::move(registry)),
      repository_(std::move(repository)),
      environment_(options.environment),
      client_(options, find_tls_files(registry_, environment_)) {}

std::string RegistrySession::url(std::string_view tail) const {
  return fmt::format("{}/v2/{}/{}", endpoint_, repository_, tail);
}

void RegistrySession::need_actions(std::string actions) {
  const std::lock_guard lock(mutex_);
  if (actions_ == actions) return;
  actions_ = std::move(actions);
  if (challenge_.scheme == "bearer") renewal_ = Deadline::after({});
}

HttpResponse RegistrySession::send(HttpRequest request) {
  // The URL of an upload, or of the next page, is the server's choice and may be on another origin, which
  // must not get our login.
  const auto is_ours = [&](const std::string& url) { return origin_of(url) == origin_of(endpoint_); };
  if (!is_ours(request.url)) return client_.send(request);

  // A transfer that is resumed may meet a challenge halfway.
  Resumption resumption(request);
  for (bool answered = false;; answered = true) {
    const std::string sent = authorization(request.limit);
    request.credentials.headers.assign(sent.empty() ? 0 : 1, "Authorization: " + sent);
    HttpResponse response = client_.send(request);
    if ((response.status != 401 && response.status != 403) || !is_ours(response.url)) return response;
    const bool progressed = resumption.advance();
    const auto lock = lock_within(mutex_, request.limit, "a token");
    if (answered && !progressed) throw refused(response);
    answer_challenge(response, sent, request.limit);
  }
}

HttpResponse RegistrySession::send_checked(HttpRequest request) {
  const TransferLimit limit = request.limit;
  HttpResponse response = send(std::move(request));
  if (response.status == 404) throw not_found(response, limit);
  if (!response.ok()) throw registry_error(response);
  return response;
}

// A load balancer with no registry behind it answers 404 too, and that says nothing about what is stored.
Error RegistrySession::not_found(const HttpResponse& response, const TransferLimit& limit) {
  if (explanation(response)) return registry_error(response);
  if (origin_of(response.url) != origin_of(endpoint_)) {
    return {ErrorCode::kFailed, fmt::format("{} redirects to {}, which answered with status 404", registry_,
                                            host_of(response.url))};
  }
  if (client_.send({.url = endpoint_ + "/v2/", .limit = limit}).status != 404)
    return registry_error(response);
  return {ErrorCode::kRetry,
          fmt::format("no registry answers at {} (status 404); check the address, or try again later",
                      host_of(endpoint_))};
}

std::string RegistrySession::authorization(const TransferLimit& limit) {
  const auto lock = lock_within(mutex_, limit, "a token");
  if (renewal_.passed()) renew_token(limit);
  return authorization_;
}

void RegistrySession::answer_challenge(const HttpResponse& refusal, const std::string& refused_authorization,
                                       const TransferLimit& limit) {
  if (authorization_ != refused_authorization) return;  // another thread has answered meanwhile
  // The login is looked up afresh each time: helpers give passwords that expire, and the user may have logged
  // in since.
  login_ = find_login(registry_, repository_, environment_, limit);
  // ECR refuses an expired password with a 403 and no challenge, so the last challenge still holds.
  if (Challenge offered = best_challenge(refusal); !offered.scheme.empty()) challenge_ = std::move(offered);
  renewal_ = Deadline::never();
  if (!login_->bearer_token.empty()) {
    authorization_ = "Bearer " + login_->bearer_token;
  } else if (challenge_.scheme == "bearer") {
    fetch_token(limit);
  } else if (challenge_.scheme == "basic" && !login_->empty()) {
    authorization_ = login_->basic_authorization();
  } else {
    throw refused(refusal);
  }
}

// The token is replaced before it expires, so a failure here fails no request. If the registry then refuses
// the old token, answer_challenge logs in afresh and reports what is wrong.
void RegistrySession::renew_token(const TransferLimit& limit) try {
  fetch_token(limit);
} catch (const Error&) {
  return;
}

// We ask for the actions that we need, and for any more that the challenge names. Registries disagree on what
// deleting is called, and Quay refuses a request with a word that it does not know.
std::string RegistrySession::scope_parameters() {
  const std::string ours = fmt::format("repository:{}:", repository_);
  std::vector<std::string> actions;
  const auto add_actions = [&](std::string_view list) {
    for (const std::string_view action : split(list, ',')) {
      if (!action.empty() && std::ranges::count(actions, action) == 0) actions.emplace_back(action);
    }
  };
  add_actions(actions_);
  std::string others;
  for (const std::string_view scope : split(challenge_.parameters["scope"], ' ')) {
    if (scope.starts_with(ours)) {
      add_actions(scope.substr(ours.size(), kMaxActionsBytes));
    } else if (!scope.empty() && login_.value().identity_token.empty()) {
      // A server that proxies others knows the repository by a name of its own.
      others += "&scope=" + escape_value(scope);
    }
  }
  return "scope=" + escape_value(ours + join(actions, ",")) + others;
}

void RegistrySession::fetch_token(const TransferLimit& limit) {
  renewal_ = Deadline::never();
  if (!login_ || !login_->bearer_token.empty()) return;
  if (challenge_.parameters["realm"].empty())
    fail(ErrorCode::kDamaged, "{} names no token server", registry_);
  HttpRequest request{.url = resolve_url(endpoint_, challenge_.parameters["realm"]),
                      .max_body_bytes = kMaxTokenReplyBytes,
                      .limit = limit};
  if (endpoint_.starts_with("https:") && !request.url.starts_with("https:") && !login_->empty()) {
    fail(ErrorCode::kFailed, "{} wants our login sent to {} over plain http", registry_,
         host_of(request.url));
  }

  std::string form = scope_parameters();
  const auto add = [&](std::string_view key, std::string_view value) {
    if (!value.empty()) form += fmt::format("&{}={}", key, escape_value(value));
  };
  add("service", challenge_.parameters["service"]);
  if (login_->identity_token.empty()) {
    request.url += (request.url.find('?') == std::string::npos ? "?" : "&") + form;
    if (!login_->empty()) request.credentials.headers = {"Authorization: " + login_->basic_authorization()};
  } else {
    add("grant_type", "refresh_token");
    add("client_id", "aenv");
    add("refresh_token", login_->identity_token);
    request.method = "POST";
    request.headers = {"Content-Type: application/x-www-form-urlencoded"};
    request.body = form;
    request.body_is_secret = true;
  }

  const HttpResponse response = client_.send(request);
  if (!response.ok()) throw refused(response);
  // Parsed without exceptions, whose messages would quote the token.
  const Json reply = Json::parse(response.body, nullptr, false);
  decoding("the token from " + host_of(response.url), [&] {
    std::string token = optional_field<std::string>(reply, "token").value_or("");
    if (token.empty()) token = optional_field<std::string>(reply, "access_token").value_or("");
    if (token.empty()) fail(ErrorCode::kDamaged, "the answer holds none");
    const uint64_t seconds = optional_field<uint64_t>(reply, "expires_in").value_or(0);
    const Milliseconds life =
        std::chrono::seconds(seconds == 0 ? kDefaultTokenSeconds : std::min(seconds, kMaxTokenSeconds));
    authorization_ = "Bearer " + token;
    renewal_ = Deadline::after(life * 4 / 5);
  });
}

Error RegistrySession::refused(const HttpResponse& response) const {
  const std::string answer = registry_error(response).what();
  if (login_ && !login_->empty()) {
    return {ErrorCode::kFailed,
            fmt::format("access is denied with the login from {}: {}", login_->origin, answer)};
  }
  return {login_ && login_->may_come_later ? ErrorCode::kRetry : ErrorCode::kFailed,
          fmt::format("access is denied without a login{}: {}; check the name, or run docker login {}",
                      login_ ? " (" + login_->origin + ")" : "", answer, registry_)};
}

Error registry_error(const HttpResponse& response) {
  return unexpected_status(response, explanation(response).value_or(""));
}

}  // namespace aenv::repo
