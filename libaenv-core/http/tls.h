#pragma once

#include <memory>

#include "base/digest.h"
#include "base/file.h"

struct ssl_ctx_st;

namespace aenv::http {

// One end's settings for TLS. Files are in PEM form, and an invalid file is kDamaged. A Tls is cheap to copy.
class Tls {
 public:
  struct ClientFiles {
    Path authorities;  // trusted instead of the system's, if given
    Path certificate;  // given with `key`, if the server asks for a client certificate
    Path key;
  };

  static Tls server(const Path& certificate, const Path& key);
  static Tls client(const ClientFiles& files);
  // Mutual TLS, for either end. Both ends make the same certificate from the secret, and accept no other.
  static Tls mutual(const Digest& secret);

  // Makes a client trust the system's authorities, as well as any others.
  void trust_system_authorities() const;

  [[nodiscard]] ssl_ctx_st* context() const { return context_.get(); }
  [[nodiscard]] bool is_mutual() const { return is_mutual_; }

 private:
  Tls();
  void identify(const Path& certificate, const Path& key) const;

  std::shared_ptr<ssl_ctx_st> context_;
  bool is_mutual_ = false;
};

// OpenSSL's reason for what has just failed on this thread.
std::string last_tls_failure();

}  // namespace aenv::http
