#include "matrix/log_text.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace aenv::matrix {

std::string without_terminal_controls(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t last =
        text.substr(i).starts_with("\x1b[") ? text.find_first_not_of("0123456789;:?", i + 2) : text.size();
    if (last < text.size() && text[last] >= '@' && text[last] <= '~') {
      i = last;
    } else if (!text.substr(i).starts_with("\r\n")) {
      plain += text[i] == '\r' ? '\n' : text[i];
    }
  }
  return plain;
}

std::string mask_output(std::string_view output, const SecretMask& mask) {
  std::string masked = mask.hide(output);
  const std::string plain = without_terminal_controls(masked);
  std::string masked_plain = mask.hide(plain);
  return masked_plain == plain ? std::move(masked) : std::move(masked_plain);
}

void mask_log(const Path& log, const SecretMask& mask) {
  if (mask.empty()) return;
  const UniqueFd file = open_file(log, O_RDONLY);
  AtomicFile replacement(log);
  std::string buffer(kMiB, '\0');
  std::string pending;
  for (size_t count = 1; count != 0;) {
    count = read_up_to(file.get(), std::as_writable_bytes(std::span(buffer)), log.native());
    pending.append(buffer, 0, count);
    const size_t line_end = pending.rfind('\n');
    const size_t size = count == 0 || line_end == std::string::npos ? pending.size() : line_end + 1;
    write_all(replacement.fd(), as_bytes(mask_output(pending.substr(0, size), mask)), log.native());
    pending.erase(0, size);
  }
  replacement.commit(Durability::kCrash);
}

std::vector<std::string> plain_lines(std::string_view output) {
  const std::string text = without_terminal_controls(output);
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, '\n')) {
    std::vector<std::string> columns;
    for (const std::string_view column : split(line, '\t')) columns.push_back(printable(column));
    lines.push_back(join(columns, "\t"));
  }
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

std::vector<std::string> log_tail(const Path& log, uint64_t limit_bytes) {
  const UniqueFd file = log.empty() ? UniqueFd() : open_if_exists(log, O_RDONLY);
  if (!file) return {};
  const uint64_t size_bytes = size_of(file.get(), log.native());
  std::string bytes(std::min(size_bytes, limit_bytes), '\0');
  pread_exact(file.get(), std::as_writable_bytes(std::span(bytes)), size_bytes - bytes.size(), log.native());

  std::vector<std::string> lines;
  if (bytes.size() < size_bytes) {
    if (const size_t end = bytes.find('\n'); end < bytes.size() / 2) bytes.erase(0, end + 1);
    lines.push_back(fmt::format("[the first {} bytes are only in the log]", size_bytes - bytes.size()));
  }
  std::ranges::move(plain_lines(bytes), std::back_inserter(lines));
  return lines;
}

std::vector<std::string> LineSplitter::add(std::string_view bytes) {
  pending_ += bytes;
  // A CR at the very end may be the first half of a CRLF.
  const std::string_view decided(pending_.data(), pending_.size() - (pending_.ends_with('\r') ? 1 : 0));
  size_t size = decided.find_last_of("\r\n") + 1;
  if (pending_.size() - size > kMaxPendingLineBytes) size = pending_.size();
  std::vector<std::string> lines = plain_lines(std::string_view(pending_).substr(0, size));
  pending_.erase(0, size);
  return lines;
}

}  // namespace aenv::matrix
