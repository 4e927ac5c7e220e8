#pragma once

// Replaces secrets with "***" in output, in all the forms of base/secret_forms.h. Secrets that overlap or
// touch become one "***".

#include "base/secret.h"
#include "base/text_set.h"

namespace aenv {

// Any number of threads may use one mask at once.
class SecretMask {
 public:
  SecretMask() = default;
  explicit SecretMask(const Secrets& secrets);

  [[nodiscard]] bool empty() const { return pieces_.empty(); }
  // Masks a whole text. Do this before cutting or escaping the text, after which a secret may go
  // unrecognised.
  [[nodiscard]] std::string hide(std::string_view text) const;

 private:
  friend class MaskedStream;
  TextSet pieces_;
};

// Masks one stream that arrives in chunks, with the same result wherever the chunks end. It holds back only
// those last bytes that may be the beginning of a secret, which are fewer than a hundred.
class MaskedStream {
 public:
  // The mask must outlast the stream. It may be replaced between two calls.
  explicit MaskedStream(const SecretMask& mask) : pieces_(mask.pieces_) {}

  // Each of the next three returns the text that can be shown now.
  [[nodiscard]] std::string add(std::string_view bytes);
  // For a stream that has fallen silent, as after a prompt or the echo of a key. Gives up what is held back
  // if that is too little to tell anything. Should the rest of a secret follow, that rest is still masked.
  [[nodiscard]] std::string release_if_short();
  // Gives up all that is held back, at the end of the stream. What is added later begins a new stream.
  [[nodiscard]] std::string finish();

  [[nodiscard]] bool holds_back() const { return shown_ < undecided_.size(); }

 private:
  std::string scan(bool at_end);
  void show_until(size_t end, std::string& output);

  const TextSet& pieces_;
  std::string undecided_;  // the input from the first byte at which a secret may yet begin
  size_t shown_ = 0;       // how much of it has been dealt with
  bool in_mask_ = false;   // the last output was "***"
};

}  // namespace aenv
