#include "base/text_set.h"

#include <algorithm>

namespace aenv {
namespace {

size_t pair_at(const char* bytes) {
  return size_t{static_cast<unsigned char>(bytes[0])} << 8 | static_cast<unsigned char>(bytes[1]);
}

}  // namespace

TextSet::TextSet(std::vector<std::string> texts) : texts_(std::move(texts)) {
  if (texts_.empty()) return;
  std::ranges::sort(texts_);
  texts_.erase(std::unique(texts_.begin(), texts_.end()), texts_.end());
  begins_text_.resize(size_t{1} << 16);
  for (const std::string& text : texts_) {
    begins_text_[pair_at(text.data())] = 1;
    longest_bytes_ = std::max(longest_bytes_, text.size());
  }
}

size_t TextSet::next_candidate(std::string_view input, size_t from) const {
  if (empty()) return input.size();
  const char* const table = begins_text_.data();
  while (from + 1 < input.size() && table[pair_at(input.data() + from)] == 0) ++from;
  return from;
}

// The longest text that begins `input` also begins the last text that sorts no later than `input`. So if that
// last text does not match, the search goes on with what the two have in common.
size_t TextSet::longest_match(std::string_view input) const {
  for (auto end = texts_.end(); input.size() >= 2;) {
    end = std::upper_bound(texts_.begin(), end, input);
    if (end == texts_.begin()) break;
    const std::string& text = *(end - 1);
    if (input.starts_with(text)) return text.size();
    input = input.substr(0, static_cast<size_t>(std::ranges::mismatch(input, text).in1 - input.begin()));
  }
  return 0;
}

bool TextSet::is_incomplete(std::string_view input) const {
  if (input.size() >= longest_bytes_) return false;
  const auto next = std::upper_bound(texts_.begin(), texts_.end(), input);
  return next != texts_.end() && next->starts_with(input);
}

}  // namespace aenv
