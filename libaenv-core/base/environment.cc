#include "base/environment.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/codec.h"
#include "base/text.h"

namespace aenv {
namespace {

std::string_view name_in(std::string_view entry) { return entry.substr(0, entry.find('=')); }

}  // namespace

std::string Environment::value(std::string_view name) const {
  if (!entries_) {
    const char* own = std::getenv(std::string(name).c_str());
    return own != nullptr ? own : "";
  }
  const auto found = std::ranges::find(*entries_, name, name_in);
  return found == entries_->end() ? "" : found->substr(std::min(name.size() + 1, found->size()));
}

std::vector<std::string> Environment::entries() const {
  if (entries_) return *entries_;
  std::vector<std::string> own;
  for (char** entry = environ; *entry != nullptr; ++entry) own.emplace_back(*entry);
  return own;
}

Environment Environment::filtered(const std::function<bool(std::string_view)>& keep) const {
  std::vector<std::string> kept = entries();
  std::erase_if(kept, [&](const std::string& entry) { return !keep(name_in(entry)); });
  std::ranges::sort(kept);
  return Environment(std::move(kept));
}

std::string Environment::encode() const {
  std::string text;
  for (const std::string& entry : entries())
    text += percent_encode(entry, [](unsigned char byte) { return byte > ' ' && byte <= '~'; }) + ' ';
  return text;
}

Environment Environment::decode(std::string_view text) {
  std::vector<std::string> entries;
  for (const std::string_view word : split(text, ' ')) {
    if (!word.empty()) entries.push_back(percent_decode(word));
  }
  return Environment(std::move(entries));
}

bool is_setting_variable(std::string_view name) {
  return name.starts_with("AENV_") && name != "AENV_API_KEY" && name != "AENV_URL";
}

void serialize(Codec& codec, Environment& environment) {
  codec.as_text(
      environment, [](const Environment& value) { return value.encode(); }, Environment::decode);
}

}  // namespace aenv
