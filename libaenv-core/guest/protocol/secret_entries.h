#pragma once

#include "base/secret.h"

// Converts to and from the "ID=VALUE" entries of Run::secrets.
namespace aenv::agent {

inline std::vector<std::string> entries_of(const Secrets& secrets) {
  std::vector<std::string> entries;
  entries.reserve(secrets.size());
  for (const auto& [id, secret] : secrets) entries.push_back(id + "=" + secret.value);
  return entries;
}

inline Secrets secrets_of(const std::vector<std::string>& entries) {
  Secrets secrets;
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) secrets[entry.substr(0, equals)].value = entry.substr(equals + 1);
  }
  return secrets;
}

}  // namespace aenv::agent
