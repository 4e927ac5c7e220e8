#include "http/relay.h"

#include "base/text.h"

namespace aenv::http {

Headers end_to_end(const Headers& headers) {
  std::vector<std::string> own{
      "connection", "keep-alive",        "proxy-connection", "proxy-authorization", "te",
      "trailer",    "transfer-encoding", "upgrade",          "content-length",      "expect"};
  for (const auto& [name, value] : headers) {
    if (!same_name(name, "Connection")) continue;
    for (const std::string_view word : split(value, ',')) own.push_back(to_lower(trim(word)));
  }
  Headers kept = headers;
  std::erase_if(kept,
                [&](const auto& header) { return std::ranges::count(own, to_lower(header.first)) > 0; });
  return kept;
}

void add_upgrade(Headers& to, const Headers& from) {
  to.insert(to.end(), {{"Connection", "Upgrade"}, {"Upgrade", find_header(from, "Upgrade").value_or("")}});
}

void send_body(Exchange& exchange, Stream& server) {
  const bool chunked = !exchange.head().content_length;
  for (bool more = true; more;) {
    const std::string_view piece = exchange.read_body();
    chunked ? server.write(format_chunk(piece)) : server.write(piece);
    more = !piece.empty();
  }
}

void copy_until_end(Stream& from, Stream& to, std::optional<Milliseconds> stall_timeout) {
  std::vector<char> buffer(16 * kKiB);
  while (const size_t count = from.read(buffer, Deadline::never()))
    to.write({buffer.data(), count}, stall_timeout);
}

}  // namespace aenv::http
