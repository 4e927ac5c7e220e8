#include "cli/secret_options.h"

#include <climits>

#include "base/secret_forms.h"
#include "base/text.h"
#include "cli/output.h"

namespace aenv::cli {
namespace {

// All of a command's secrets travel in one frame, together with its arguments and variables.
constexpr size_t kMaxTotalSecretBytes = 2 * kMiB;
constexpr size_t kMaxCommandSecrets = 1000;

void check_secret_id(const std::string& id) {
  if (id == "." || id == ".." || id.size() > NAME_MAX || id.find_first_of("/=") != std::string::npos) {
    fail(ErrorCode::kUsage,
         "an ID names a file in /run/secrets, so it has at most {} bytes, and no '/' or '='", NAME_MAX);
  }
}

}  // namespace

std::vector<Option> secret_options() {
  return {{"--secret", "id=ID,env=VARIABLE", "or src=FILE: the file /run/secrets/ID, masked in output"}};
}

Secrets parse_secrets(const Args& args) {
  return with_context("--secret", [&] {
    Secrets secrets;
    size_t total_bytes = 0;
    for (const std::string& description : args.values("secret")) {
      auto [id, secret] = load_secret(description);
      check_secret_id(id);
      total_bytes += secret.value.size();
      if (total_bytes > kMaxTotalSecretBytes || secrets.size() == kMaxCommandSecrets) {
        fail(ErrorCode::kUsage, "a command can have at most {} secrets, of {} MiB together",
             kMaxCommandSecrets, kMaxTotalSecretBytes / kMiB);
      }
      secrets[id] = std::move(secret);
    }
    for (const auto& [id, secret] : secrets) {
      if (const size_t size = trim_secret(secret.value).size(); size > 0 && size < kMinSecretBytes) {
        print_message(fmt::format("warning: the secret '{}' has fewer than {} bytes, so it is not masked", id,
                                  kMinSecretBytes));
      }
    }
    return secrets;
  });
}

}  // namespace aenv::cli
