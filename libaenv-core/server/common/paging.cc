#include "server/common/paging.h"

#include "base/json.h"
#include "base/text.h"

namespace aenv::server {

void reply_with_page(Exchange& exchange, std::vector<std::pair<std::string, Json>> items, bool descending,
                     bool more_follow) {
  constexpr uint64_t kMaxPageItems = 100;
  const uint64_t limit = exchange.query_number("limit", 1, kMaxPageItems).value_or(kMaxPageItems);
  const std::string token = exchange.query("nextToken").value_or("");
  if (!token.empty() && !is_lower_hex(token))
    fail(ErrorCode::kUsage, "nextToken is not one that this server gave");
  const auto precedes = [&](const std::string& a, const std::string& b) {
    return descending ? a > b : a < b;
  };
  std::vector<std::pair<std::string, std::pair<std::string, Json>*>> remaining;
  for (auto& item : items) {
    std::string hex = to_hex(as_bytes(item.first));
    if (token.empty() || precedes(token, hex)) remaining.emplace_back(std::move(hex), &item);
  }
  std::ranges::sort(remaining, precedes, &decltype(remaining)::value_type::first);
  const bool with_keys = exchange.stream().is_mutual() && exchange.header(kPageKeysHeader);
  if (remaining.size() > limit || (more_follow && remaining.size() == limit)) {
    remaining.resize(limit);
    exchange.add_header("X-Next-Token", remaining.back().first);
  }
  Json page = Json::array();
  for (const auto& [key, item] : remaining)
    page.push_back(with_keys ? Json::array({item->first, std::move(item->second)}) : std::move(item->second));
  exchange.reply(200, page);
}

}  // namespace aenv::server
