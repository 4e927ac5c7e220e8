#include "base/secret.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/codec.h"
#include "base/error.h"
#include "base/secret_forms.h"
#include "base/text.h"

namespace aenv {
namespace {

constexpr uint64_t kMaxSecretBytes = kMiB;
constexpr size_t kSearchStepBytes = 4 * kMiB;

std::string read_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) fail(ErrorCode::kNotFound, "the variable {} is not set", name);
  return value;
}

bool is_value_of_a_variable(std::string_view text) {
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view entry = *variable;
    if (entry.substr(entry.find('=') + 1) == text) return true;
  }
  return false;
}

}  // namespace

void serialize(Codec& codec, Secret& secret) {
  codec.required("value", secret.value);
  codec.required("store", secret.may_be_stored);
  if (secret.value.size() > kMaxSecretBytes) fail(ErrorCode::kUsage, "a secret can have at most 1 MiB");
}

std::pair<std::string, Secret> load_secret(std::string_view description) {
  std::map<std::string, std::string> fields;
  Secret secret;
  for (const std::string_view field : split(description, ',')) {
    const size_t equals = field.find('=');
    std::string key = to_lower(field.substr(0, equals));
    if (key == "source") key = "src";
    if (key == "host") {
      fail(ErrorCode::kUsage,
           "host= is not supported, so the guest would get the value itself; leave it out if that is meant");
    }
    if (key == "store" && equals == std::string_view::npos) {
      secret.may_be_stored = true;
    } else if (equals != std::string_view::npos &&
               (key == "id" || key == "src" || key == "env" || key == "type")) {
      fields[key] = field.substr(equals + 1);
    } else {
      fields.clear();
      break;
    }
  }
  const std::string id = fields["id"];
  // The message does not quote the description, in case the user typed the secret itself there.
  if (id.empty()) fail(ErrorCode::kUsage, "write id=ID,src=FILE or id=ID,env=VARIABLE");
  const std::string& source = fields["src"];
  const bool from_variable = !fields["env"].empty() || fields["type"] == "env" ||
                             (source.empty() && fields["type"].empty() && !path_exists(id));
  const std::string& where = !fields["env"].empty() ? fields["env"] : source.empty() ? id : source;
  const bool exists = from_variable ? std::getenv(where.c_str()) != nullptr : path_exists(where);
  // This is "env=$TOKEN" typed for "env=TOKEN". The usual message would quote the secret.
  if (!exists && where != id && is_value_of_a_variable(where) && (from_variable || where[0] != '/')) {
    fail(ErrorCode::kNotFound, "the secret '{}' has a variable's value where the name of {} belongs", id,
         from_variable ? "the variable" : "an existing file");
  }
  secret.value = from_variable ? read_variable(where) : read_file(where, kMaxSecretBytes);
  return {id, std::move(secret)};
}

bool holds_secret(const Path& file, const Secret& secret) {
  const std::string_view wanted = trim(secret.value);
  if (wanted.size() < kMinDistinctiveBytes) return false;
  const UniqueFd fd = open_file(file, O_RDONLY);
  const uint64_t size_bytes = size_of(fd.get(), file.native());
  std::vector<std::byte> window;
  for (uint64_t offset = 0; offset < size_bytes; offset += kSearchStepBytes) {
    window.resize(std::min<uint64_t>(kSearchStepBytes + wanted.size(), size_bytes - offset));
    pread_exact(fd.get(), window, offset, file.native());
    if (::memmem(window.data(), window.size(), wanted.data(), wanted.size()) != nullptr) return true;
  }
  return false;
}

std::vector<std::string> values_to_blank(const Secrets& secrets) {
  std::vector<std::string> values;
  for (const auto& [id, secret] : secrets) {
    if (!secret.may_be_stored) values.push_back(secret.value);
  }
  return values;
}

}  // namespace aenv
