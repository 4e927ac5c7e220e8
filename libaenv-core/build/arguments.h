#pragma once

#include "build/scope.h"

// The values that ARG gives to variables, and those that a build has without any ARG.
namespace aenv::build {

// TARGETARCH and the like, which FROM sees undeclared. A value in `given` replaces the usual one.
Variables predefined_arguments(const Variables& given, const std::string& target_stage);

// Whether it is a proxy variable, which RUN sees without an ARG.
bool is_proxy_variable(std::string_view name);
// "NAME=VALUE" for each proxy variable in `given`, in both lower and upper case.
std::vector<std::string> proxy_variables(const Variables& given);

// Sets a variable, in place of any earlier ARG or ENV of that name.
void assign(Variables& variables, const std::string& name, const std::string& value, Budget& budget);

// Carries out an ARG. `variables` are those that `scope` sees, so each default sees the names before it.
void declare_arguments(const Scope& scope, const Variables& given, const Variables& globals,
                       Variables& variables);

}  // namespace aenv::build
