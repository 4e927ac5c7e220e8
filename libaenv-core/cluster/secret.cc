#include "cluster/secret.h"

#include "base/file.h"
#include "base/random.h"
#include "base/sha256.h"

namespace aenv::cluster {
namespace {

constexpr const char* kFormat = "1";

}  // namespace

Secret Secret::random() { return Secret(random_hex(64)); }

Secret Secret::settle(Etcd& etcd) const {
  if (const std::string format = etcd.settle("format", kFormat); format != kFormat)
    fail(ErrorCode::kFailed, "the cluster has format {}, which is newer than this aenv knows; upgrade aenv",
         format);
  return Secret(etcd.settle("secret", text_));
}

Secret Secret::find(const store::Store& store, Etcd& etcd, Progress& log) {
  const Path file = store.api() / ("secret-" + etcd.cluster());
  make_directories(file.parent_path(), 0700);
  const auto kept = read_file_if_exists(file);
  Secret secret = kept ? Secret(*kept) : random();
  try {
    secret = secret.settle(etcd);
  } catch (const Error& error) {
    if (!is_etcd_failure(error)) throw;
    if (!kept) throw error.with_code(ErrorCode::kRetry);
    log.warn(error.what());
  }
  if (kept != secret.text()) write_file_atomically(file, secret.text(), Durability::kPowerCut, 0600);
  return secret;
}

http::Tls Secret::tls() const { return http::Tls::mutual(sha256("tls:" + text_)); }

Digest Secret::authority_seed() const { return sha256("authority:" + text_); }

std::string Secret::token_seed() const { return sha256("tokens:" + text_).hex(); }

std::string Secret::api_key() const { return "e2b_" + sha256("key:" + text_).hex().substr(0, 40); }

}  // namespace aenv::cluster
