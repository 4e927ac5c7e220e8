#include "cluster/secret.h"

#include "base/random.h"
#include "base/sha256.h"

namespace aenv::cluster {
namespace {

constexpr const char* kFormat = "1";

}  // namespace

Secret Secret::random() { return Secret(random_hex(64)); }

Secret Secret::settle(Etcd& etcd) const {
  if (const std::string format = etcd.settle("format", kFormat); format != kFormat)
    fail(ErrorKind::kFailed, "the cluster has format {}, which is newer than this aenv knows; upgrade aenv",
         format);
  return Secret(etcd.settle("secret", text_));
}

http::Tls Secret::tls() const { return http::Tls::mutual(sha256("tls:" + text_)); }

Digest Secret::authority_seed() const { return sha256("authority:" + text_); }

std::string Secret::token_seed() const { return sha256("tokens:" + text_).hex(); }

std::string Secret::api_key() const { return "e2b_" + sha256("key:" + text_).hex().substr(0, 40); }

}  // namespace aenv::cluster
