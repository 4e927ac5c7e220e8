#pragma once

#include "build/scope.h"

// The variables that ARG declares, and the variables that a build has without any ARG.
namespace aenv::build {

// Returns the predefined arguments, such as TARGETARCH, which FROM can use without declaring them. A value in
// `given` replaces the default.
Variables predefined_arguments(const Variables& given, const std::string& target_stage);

// Whether `name` is a proxy variable, such as HTTP_PROXY, which RUN sees without an ARG.
bool is_proxy_variable(std::string_view name);
// "NAME=VALUE" for each proxy variable in `given`, in both lower and upper case.
std::vector<std::string> proxy_variables(const Variables& given);

// Sets a variable, in place of any earlier ARG or ENV of that name.
void assign(Variables& variables, const std::string& name, const std::string& value, Budget& budget);

// Carries out an ARG instruction. `variables` must be the map that `scope` expands from, so that each default
// value can use the names declared before it.
void declare_arguments(const Scope& scope, const Variables& given, const Variables& globals,
                       Variables& variables);

}  // namespace aenv::build
