#pragma once

#include <map>
#include <optional>
#include <set>

#include "base/deadline.h"
#include "storage/store/record.h"

namespace aenv::build {

// A HEALTHCHECK. A field that is zero means Docker's default.
struct Healthcheck {
  std::vector<std::string> test;  // "NONE"; "CMD" and its words; or "CMD-SHELL" and a line
  Milliseconds interval{0};
  Milliseconds timeout{0};
  Milliseconds start_period{0};
  Milliseconds start_interval{0};
  uint64_t retries = 0;
};

// Everything in an image, apart from its disk, that instructions can change.
struct ImageSettings {
  store::CommandDefaults defaults;
  std::vector<std::string> shell;     // empty for /bin/sh -c
  std::vector<std::string> triggers;  // the ONBUILD instructions
  std::map<std::string, std::string> labels;
  std::set<std::string> ports;
  std::set<std::string> volumes;
  std::optional<Healthcheck> healthcheck;
  std::string stop_signal;
  std::string author;
  std::map<std::string, size_t> env_positions;  // each variable's index in `defaults.env`

  static ImageSettings of(const store::Record& base);
  // The configuration holds no timestamp, so the same steps give the same image. aenv-push adds the layers
  // and their history.
  [[nodiscard]] std::string to_oci_config() const;

  // What a copy of the settings costs, in the units of Budget.
  [[nodiscard]] uint64_t cost() const;

  void set_variable(const std::string& name, const std::string& value);
  // Returns the argv for a command that is written in exec form or in shell form.
  [[nodiscard]] std::vector<std::string> command_for(std::string_view text) const;
  [[nodiscard]] std::vector<std::string> shell_command(std::string_view text) const;
  // Normalizes a guest path and makes it absolute. A relative path starts at the working directory.
  [[nodiscard]] std::string absolute(std::string_view path) const;
};

}  // namespace aenv::build
