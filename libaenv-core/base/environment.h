#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace aenv {

// Environment variables: this process's own, or those of a caller that a shared process works for.
class Environment {
 public:
  // This process's own variables, which are looked up anew at each use.
  Environment() = default;
  // Each entry is "NAME=VALUE".
  explicit Environment(std::vector<std::string> entries) : entries_(std::move(entries)) {}

  // Returns an empty string if the variable is not set.
  [[nodiscard]] std::string value(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> entries() const;
  // The variables whose names `keep` accepts, sorted.
  [[nodiscard]] Environment filtered(const std::function<bool(std::string_view)>& keep) const;

  // Converts the variables to one line of ASCII text, and back.
  [[nodiscard]] std::string encode() const;
  static Environment decode(std::string_view text);

 private:
  std::optional<std::vector<std::string>> entries_;
};

// Whether a variable is one of aenv's settings, as opposed to a server's URL or API key, or another program's
// variable.
bool is_setting_variable(std::string_view name);

class Codec;
void serialize(Codec& codec, Environment& environment);

}  // namespace aenv
