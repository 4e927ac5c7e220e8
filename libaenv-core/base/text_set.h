#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace aenv {

// A set of texts to look for at every position of a long input. Most positions cost one look at a table, and
// the others a binary search.
class TextSet {
 public:
  TextSet() = default;
  // Each text must have at least two bytes.
  explicit TextSet(std::vector<std::string> texts);

  [[nodiscard]] bool empty() const { return texts_.empty(); }
  [[nodiscard]] size_t longest_bytes() const { return longest_bytes_; }

  // Returns the first position, from `from` on, at which a text may begin, or the size of `input`.
  [[nodiscard]] size_t next_candidate(std::string_view input, size_t from) const;
  // The size of the longest text that `input` begins with, or 0.
  [[nodiscard]] size_t longest_match(std::string_view input) const;
  // Whether `input` is the beginning of a longer text.
  [[nodiscard]] bool is_incomplete(std::string_view input) const;

 private:
  std::vector<std::string> texts_;  // sorted
  std::vector<char> begins_text_;   // indexed by a pair of bytes
  size_t longest_bytes_ = 0;
};

}  // namespace aenv
