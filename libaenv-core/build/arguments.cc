#include "build/arguments.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "image/repo/oci.h"

namespace aenv::build {
namespace {

constexpr auto kProxyVariables = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"http_proxy", "HTTP_PROXY"},
    {"https_proxy", "HTTPS_PROXY"},
    {"ftp_proxy", "FTP_PROXY"},
    {"no_proxy", "NO_PROXY"},
    {"all_proxy", "ALL_PROXY"},
});

// These arguments configure BuildKit itself, and BuildKit does not pass them to the steps.
bool is_hidden_from_steps(std::string_view name) {
  return name == "BUILDKIT_SBOM_SCAN_CONTEXT" || name == "BUILDKIT_SBOM_SCAN_STAGE";
}

}  // namespace

Variables predefined_arguments(const Variables& given, const std::string& target_stage) {
  const repo::Platform host = repo::Platform::host();
  Variables arguments{{"TARGETSTAGE", target_stage.empty() ? "default" : target_stage}};
  for (const std::string side : {"BUILD", "TARGET"}) {
    arguments[side + "PLATFORM"] = host.to_string();
    arguments[side + "OS"] = host.os;
    arguments[side + "OSVERSION"] = "";
    arguments[side + "ARCH"] = host.architecture;
    arguments[side + "VARIANT"] = host.variant;
  }
  for (auto& [name, value] : arguments) {
    if (const auto found = given.find(name); found != given.end()) value = found->second;
  }
  return arguments;
}

bool is_proxy_variable(std::string_view name) {
  const std::string lower = to_lower(name);
  return std::ranges::any_of(kProxyVariables,
                             [&](const auto& spellings) { return spellings.first == lower; });
}

std::vector<std::string> proxy_variables(const Variables& given) {
  // If a variable is given in both cases, the lower-case name sorts last, so its value wins.
  Variables values;
  for (const auto& [name, value] : given) {
    if (is_proxy_variable(name)) values[to_lower(name)] = value;
  }
  std::vector<std::string> entries;
  for (const auto& [lower, upper] : kProxyVariables) {
    const auto found = values.find(lower);
    if (found == values.end() || found->second.empty()) continue;
    for (const std::string_view name : {upper, lower})
      entries.push_back(fmt::format("{}={}", name, found->second));
  }
  return entries;
}

void assign(Variables& variables, const std::string& name, const std::string& value, Budget& budget) {
  budget.spend(Budget::kEntryUnits + name.size() + value.size());
  variables[name] = value;
  check_limit(variables.size(), kMaxVariables, "variables");
}

void declare_arguments(const Scope& scope, const Variables& given, const Variables& globals,
                       Variables& variables) {
  for (const std::string_view word : scope.typed_words()) {
    const size_t equals = word.find('=');
    const std::string name = scope.expand(word.substr(0, equals));
    if (name.empty()) fail(ErrorCode::kDamaged, "'{}' is not KEY or KEY=VALUE", word);
    if (&variables != &globals && is_hidden_from_steps(name)) continue;
    // A default that is not used is not expanded, so ${NAME:?} in it cannot fail.
    if (const auto value = given.find(name); value != given.end()) {
      assign(variables, name, value->second, scope.budget());
    } else if (equals != std::string_view::npos) {
      assign(variables, name, scope.expand(word.substr(equals + 1)), scope.budget());
    } else if (const auto global = globals.find(name); global != globals.end()) {
      assign(variables, name, global->second, scope.budget());
    }
  }
}

}  // namespace aenv::build
