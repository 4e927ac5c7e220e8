#include "build/secret.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"

namespace aenv::build {
namespace {

constexpr uint64_t kMaxSecretBytes = kMiB;
constexpr size_t kMinSearchedBytes = 12;
constexpr size_t kMinHiddenBytes = 4;
constexpr size_t kSearchStepBytes = 4 * kMiB;

std::string read_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) fail(ErrorCode::kNotFound, "the variable {} is not set", name);
  return value;
}

}  // namespace

std::pair<std::string, Secret> load_secret(std::string_view description) {
  std::map<std::string, std::string> fields;
  Secret secret;
  for (const std::string_view field : split(description, ',')) {
    const size_t equals = field.find('=');
    std::string key = to_lower(field.substr(0, equals));
    if (key == "source") key = "src";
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
  secret.value = from_variable ? read_variable(where) : read_file(where, kMaxSecretBytes);
  return {id, std::move(secret)};
}

bool holds_secret(const Path& file, const Secret& secret) {
  const std::string_view wanted = trim(secret.value);
  if (wanted.size() < kMinSearchedBytes) return false;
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

SecretMask::SecretMask(const Secrets& secrets) {
  for (const auto& [id, secret] : secrets) {
    for (const std::string_view part : split(secret.value, '\n')) {
      if (trim(part).size() >= kMinHiddenBytes) parts_.push_back(trim(part));
    }
  }
  std::ranges::sort(parts_, std::greater(), &std::string_view::size);
}

std::string SecretMask::hide(std::string line) const {
  constexpr std::string_view kMask = "***";
  for (const std::string_view part : parts_) {
    for (size_t at = line.find(part); at != std::string::npos; at = line.find(part, at + kMask.size()))
      line.replace(at, part.size(), kMask);
  }
  return line;
}

size_t SecretMask::split_point(std::string_view line, size_t offset) const {
  size_t end = offset;
  for (const std::string_view part : parts_) {
    if (const size_t at = line.rfind(part, offset - 1); at != std::string_view::npos)
      end = std::max(end, at + part.size());
  }
  return end;
}

}  // namespace aenv::build
