#include "server/native/call.h"

#include <algorithm>

#include "server/common/reporting.h"

namespace aenv::server::native {

void Call::expect_upgrade(std::string_view protocol) {
  if (!exchange.head().upgrade || exchange.header("Upgrade") != protocol || !exchange.body_is_over())
    fail(ErrorCode::kUsage, "this route takes only an upgrade to {}", protocol);
}

std::string Call::upgrade(std::string_view protocol) {
  exchange.add_header("Connection", "Upgrade");
  exchange.add_header("Upgrade", std::string(protocol));
  return exchange.switch_protocols();
}

void Call::warn(std::string_view message) {
  constexpr size_t kMaxWarnings = 100;
  const std::lock_guard lock(mutex_);
  if (warnings_.size() < kMaxWarnings && std::ranges::count(warnings_, message) == 0)
    warnings_.emplace_back(message);
}

void Call::answer(const std::function<Document()>& handler) try {
  Document body = handler();
  if (exchange.status() != 0) return;
  if (exchange.head().method != "GET") body = Document::of(service::WorkReply{body, warnings_});
  exchange.reply(200, body.json());
} catch (const Error& error) {
  report_error(exchange, error, true);
}

}  // namespace aenv::server::native
