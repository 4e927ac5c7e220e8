#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "storage/store/store.h"

namespace aenv::store {

struct Setting {
  std::string value;   // as typed; the items of a list are joined by commas
  std::string origin;  // for errors: "--cpus", "AENV_CPUS" or "FILE line 3"

  // The result of `parse(value)`. An error from `parse` has `origin` added to its message.
  template <typename Parse>
  auto as(Parse&& parse) const {
    return with_context(origin, [&] { return parse(value); });
  }
  [[nodiscard]] bool as_boolean() const;
  [[nodiscard]] std::vector<std::string> as_list() const;
};

// aenv's settings. A key is looked up first in the environment, then in config.yaml in the state directory,
// and last in /etc/aenv/config.yaml. The key "boot-timeout" is AENV_BOOT_TIMEOUT in the environment.
class Settings {
 public:
  // Malformed YAML or an unknown key throws kDamaged, with the line number in the message.
  static Settings load(const Store& store, Environment environment = {});

  [[nodiscard]] const Environment& environment() const { return environment_; }

  [[nodiscard]] std::optional<Setting> find(std::string_view key) const;

 private:
  void add_file(const Path& path);

  Environment environment_;
  std::map<std::string, Setting, std::less<>> from_files_;
};

}  // namespace aenv::store
