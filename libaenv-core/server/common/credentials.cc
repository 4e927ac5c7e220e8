#include "server/common/credentials.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/text.h"

namespace aenv::server {
namespace {

constexpr size_t kMinSecretBytes = 16;

std::string checked(std::string_view text, std::string_view origin, ErrorCode kind) {
  const std::string_view secret = trim_secret(text);
  if (secret.size() < kMinSecretBytes ||
      !std::ranges::all_of(secret, [](char byte) { return byte > ' ' && byte <= '~'; }))
    fail(kind, "{} must hold at least {} visible ASCII characters, and no others", origin, kMinSecretBytes);
  return std::string(secret);
}

std::string load_or_make(const store::Store& store, const char* name, const std::string& fresh) {
  const Path file = store.api() / name;
  make_directories(file.parent_path(), 0700);
  // The lock keeps two processes that start together from each creating a different secret.
  const FileLock lock = FileLock::acquire(file.parent_path(), LockMode::kExclusive);
  if (!path_exists(file)) {
    write_file_atomically(file, fresh + "\n", Durability::kPowerCut, 0600);
    sync_path(store.root());
  }
  return checked(read_file(file), file.native(), ErrorCode::kDamaged);
}

}  // namespace

bool same_secret(std::string_view given, std::string_view expected) {
  const Digest first = sha256(given);
  const Digest second = sha256(expected);
  return ::CRYPTO_memcmp(first.bytes().data(), second.bytes().data(), first.bytes().size()) == 0;
}

std::string bearer_token(const Exchange& exchange) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string value = exchange.header("Authorization").value_or("");
  return http::same_name(value.substr(0, kScheme.size()), kScheme) ? value.substr(kScheme.size()) : "";
}

std::string find_key(const store::Store& store, const std::optional<cluster::EtcdOptions>& cluster) {
  if (!cluster || path_exists(store.api() / "key")) return Credentials(store).key();
  cluster::Etcd etcd(*cluster);
  return Credentials::of_cluster(store, cluster::Secret::find(store, etcd, no_progress())).key();
}

Credentials Credentials::of_cluster(const store::Store& store, const cluster::Secret& secret) {
  return {store, secret.api_key(), secret.token_seed()};
}

// Some SDKs accept only keys of this form: "e2b_" and 40 hex digits.
Credentials::Credentials(const store::Store& store)
    : Credentials(store, "e2b_" + random_hex(40), load_or_make(store, "seed", random_hex(64))) {}

Credentials::Credentials(const store::Store& store, const std::string& fresh_key, std::string seed)
    : seed_(std::move(seed)) {
  const char* given = std::getenv("AENV_API_KEY");
  key_ = given != nullptr && *given != '\0' ? checked(given, "AENV_API_KEY", ErrorCode::kUsage)
                                            : load_or_make(store, "key", fresh_key);
}

bool Credentials::is_key_of(const Exchange& exchange) const {
  return same_secret(exchange.header("X-API-Key").value_or(bearer_token(exchange)), key_);
}

void Credentials::check_key(const Exchange& exchange) const {
  if (is_key_of(exchange)) return;
  const bool was_sent = exchange.header("X-API-Key") || !bearer_token(exchange).empty();
  fail(ErrorCode::kUnauthorized, "{}; `--print-key` makes the server show the right one",
       was_sent ? "the API key is wrong" : "no API key was sent");
}

std::string Credentials::token(Purpose purpose, std::string_view subject) const {
  const std::string message = fmt::format("{}:{}", static_cast<int>(purpose), subject);
  Digest::Bytes mac{};
  if (::HMAC(::EVP_sha256(), seed_.data(), static_cast<int>(seed_.size()),
             reinterpret_cast<const unsigned char*>(message.data()), message.size(),
             reinterpret_cast<unsigned char*>(mac.data()), nullptr) == nullptr) {
    fail(ErrorCode::kFailed, "OpenSSL cannot compute an HMAC");
  }
  return to_hex(mac);
}

}  // namespace aenv::server
