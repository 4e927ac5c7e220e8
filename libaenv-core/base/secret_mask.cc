#include "base/secret_mask.h"

#include <algorithm>
#include <utility>

#include "base/secret_forms.h"

namespace aenv {
namespace {

std::vector<std::string> pieces_to_mask(const Secrets& secrets) {
  std::vector<std::string_view> values;
  for (const auto& [id, secret] : secrets) values.push_back(secret.value);
  return pieces_of_secrets(std::move(values));
}

}  // namespace

SecretMask::SecretMask(const Secrets& secrets) : pieces_(pieces_to_mask(secrets)) {}

std::string SecretMask::hide(std::string_view text) const {
  MaskedStream stream(*this);
  std::string output = stream.add(text);
  return output += stream.finish();
}

std::string MaskedStream::add(std::string_view bytes) {
  undecided_ += bytes;
  return scan(false);
}

std::string MaskedStream::scan(bool at_end) {
  std::string output;
  size_t first_incomplete = undecided_.size();
  for (size_t at = 0; (at = pieces_.next_candidate(undecided_, at)) < undecided_.size(); ++at) {
    const std::string_view rest = std::string_view(undecided_).substr(at);
    if (const size_t size = pieces_.longest_match(rest); size > 0 && at + size > shown_) {
      show_until(at, output);
      if (!std::exchange(in_mask_, true)) output += "***";
      shown_ = at + size;
    }
    if (!at_end && pieces_.is_incomplete(rest)) {
      first_incomplete = at;
      break;
    }
  }
  show_until(first_incomplete, output);
  undecided_.erase(0, first_incomplete);
  shown_ -= first_incomplete;
  return output;
}

std::string MaskedStream::release_if_short() {
  std::string output;
  if (undecided_.size() < kMinSecretBytes) show_until(undecided_.size(), output);
  return output;
}

std::string MaskedStream::finish() {
  std::string output = scan(true);
  in_mask_ = false;
  return output;
}

void MaskedStream::show_until(size_t end, std::string& output) {
  if (end <= shown_) return;
  output.append(undecided_, shown_, end - shown_);
  shown_ = end;
  in_mask_ = false;
}

}  // namespace aenv
