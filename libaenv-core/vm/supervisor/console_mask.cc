#include "vm/supervisor/console_mask.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "guest/protocol/secret_entries.h"

namespace aenv::vm {
namespace {

constexpr size_t kMaxRememberedSecrets = 2000;
constexpr size_t kMaxRememberedBytes = 2 * kMiB;

}  // namespace

void ConsoleMask::learn(const std::vector<std::string>& entries) {
  const std::lock_guard lock(mutex_);
  for (auto& [id, secret] : agent::secrets_of(entries)) {
    if (std::erase(values_, secret.value) == 0) {
      total_bytes_ += secret.value.size();
      has_news_ = true;
    }
    values_.push_back(std::move(secret.value));
    while (values_.size() > kMaxRememberedSecrets || total_bytes_ > kMaxRememberedBytes) {
      total_bytes_ -= values_.front().size();
      values_.pop_front();
    }
  }
}

std::optional<Secrets> ConsoleMask::take_news() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_news_, false)) return std::nullopt;
  Secrets secrets;
  for (const std::string& value : values_) secrets.emplace(std::to_string(secrets.size()), Secret{value});
  return secrets;
}

// The mask is made only when the console prints something, which it seldom does.
std::string ConsoleMask::hide(std::string_view text, bool at_end) {
  if (const auto secrets = take_news()) mask_ = SecretMask(*secrets);
  std::string shown = stream_.add(text);
  return at_end ? shown + stream_.finish() : shown;
}

}  // namespace aenv::vm
