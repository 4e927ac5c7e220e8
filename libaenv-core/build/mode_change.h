#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

namespace aenv::build {

// What --chmod says: an octal mode, or clauses such as "u+x,go=rX". A clause that names no users, such as
// "+x", applies to all.
class ModeChange {
 public:
  // Changes nothing.
  ModeChange() = default;
  // Throws kDamaged for any text that chmod(1) would reject.
  explicit ModeChange(std::string text);

  // Returns the changed mode. `mode` includes the file type bits, which are preserved.
  [[nodiscard]] mode_t apply(mode_t mode) const;
  // The mode, if it was given as a number.
  [[nodiscard]] std::optional<mode_t> octal() const;
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace aenv::build
