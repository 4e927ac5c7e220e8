#pragma once

#include <yaml-cpp/yaml.h>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

namespace aenv::test {

// Firecracker's OpenAPI file, and a transcript of the real program. Every refusal is an Error.
class Specification {
 public:
  explicit Specification(const Path& folder)
      : api_(YAML::LoadFile(folder / "firecracker-api.yaml")),
        transcript_(read_file(folder / "firecracker-transcript.jsonl")) {}

  // Refuses with the first message of the real program's that holds these words.
  [[noreturn]] void refuse(std::string_view words) const {
    for (const std::string_view line : split(transcript_, '\n')) {
      if (line.find(words) == std::string::npos) continue;
      const Json exchange = parse_json(line, "the transcript");
      fail(ErrorCode::kFailed, "{}", exchange.at("response").at("fault_message").get<std::string>());
    }
    fail(ErrorCode::kFailed, "the transcript has no reply with '{}'", words);
  }

  void check(const std::string& method, const std::string& path, const Json& body, bool started) const {
    const YAML::Node operation = find(to_lower(method), path);
    const auto summary = operation["summary"].as<std::string>();
    if (started && summary.find("Pre-boot only") != std::string::npos) refuse("not supported after starting");
    if (!started && summary.find("Post-boot only") != std::string::npos)
      refuse("not supported before starting");
    for (const auto& parameter : operation["parameters"]) {
      if (parameter["in"].as<std::string>() == "body") check(body, parameter["schema"], "the body");
    }
    for (const auto& parameter : operation["parameters"]) {
      const auto name = parameter["name"].as<std::string>();
      if (parameter["in"].as<std::string>() == "path")
        require(body.value(name, "") == Path(path).filename(), name, "differs from the path");
    }
  }

 private:
  static void require(bool holds, const std::string& what, std::string_view complaint) {
    if (!holds) fail(ErrorCode::kFailed, "against the specification, {} {}", what, complaint);
  }

  [[nodiscard]] YAML::Node find(const std::string& method, const std::string& path) const {
    for (const auto& entry : api_["paths"]) {
      const Path pattern = entry.first.as<std::string>();
      const bool matches = pattern == path || (pattern.native().ends_with('}') &&
                                               pattern.parent_path() == Path(path).parent_path());
      if (matches && entry.second[method]) return entry.second[method];
    }
    refuse("Invalid request method");
  }

  void check(const Json& value, const YAML::Node& schema, const std::string& what) const {
    if (schema["$ref"])
      return check(value, api_["definitions"][Path(schema["$ref"].as<std::string>()).filename().native()],
                   what);
    const auto type = schema["type"].as<std::string>();
    require(type == "integer" ? value.is_number_unsigned() : type == value.type_name(), what,
            "is not of type " + type);
    if (schema["minimum"]) require(value >= schema["minimum"].as<uint64_t>(), what, "is too small");
    if (schema["maximum"]) require(value <= schema["maximum"].as<uint64_t>(), what, "is too large");
    if (schema["enum"]) {
      const auto choices = schema["enum"].as<std::vector<std::string>>();
      require(std::count(choices.begin(), choices.end(), value.get<std::string>()) == 1, what,
              "is not among the choices");
    }
    if (value.is_array()) {
      for (const Json& item : value) check(item, schema["items"], what);
    }
    if (!value.is_object()) return;
    for (const auto& name : schema["required"])
      require(value.contains(name.as<std::string>()), name.as<std::string>(), "is missing");
    for (const auto& field : value.items()) {
      require(schema["properties"][field.key()].IsDefined(), field.key(), "is unknown");
      check(field.value(), schema["properties"][field.key()], field.key());
    }
  }

  const YAML::Node api_;
  const std::string transcript_;
};

}  // namespace aenv::test
