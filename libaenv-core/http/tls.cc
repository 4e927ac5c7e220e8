#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/distribution.h"
#include "base/error.h"

namespace aenv::http {
namespace {

void check_file(int result, const Path& file, std::string_view wanted) {
  if (result == 1) return;
  open_file(file, O_RDONLY);
  fail(ErrorCode::kDamaged, "{} is not {}: {}", file.native(), wanted, last_tls_failure());
}

// The handshake proves that the peer holds the key of its certificate, so the key is all there is to check.
int has_our_key(X509_STORE_CTX* chain, void* our_key) {
  const EVP_PKEY* theirs = ::X509_get0_pubkey(::X509_STORE_CTX_get0_cert(chain));
  if (theirs != nullptr && ::EVP_PKEY_eq(theirs, static_cast<EVP_PKEY*>(our_key)) == 1) return 1;
  ::X509_STORE_CTX_set_error(chain, X509_V_ERR_CERT_REJECTED);
  return 0;
}

}  // namespace

std::string last_tls_failure() {
  const char* reason = ::ERR_reason_error_string(::ERR_get_error());
  ::ERR_clear_error();
  return reason != nullptr ? reason : "no reason is given";
}

Tls::Tls() : context_(::SSL_CTX_new(::TLS_method()), ::SSL_CTX_free) {
  SSL_CTX* const context = context_.get();
  if (context == nullptr) fail(ErrorCode::kFailed, "OpenSSL cannot start: {}", last_tls_failure());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  ::SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  // A server must not stop to ask for a passphrase.
  ::SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
}

void Tls::identify(const Path& certificate, const Path& key) const {
  check_file(::SSL_CTX_use_certificate_chain_file(context(), certificate.c_str()), certificate,
             "a certificate in PEM form");
  constexpr std::string_view kKey = "that certificate's key, in PEM form and without a passphrase";
  check_file(::SSL_CTX_use_PrivateKey_file(context(), key.c_str(), SSL_FILETYPE_PEM), key, kKey);
  check_file(::SSL_CTX_check_private_key(context()), key, kKey);
}

Tls Tls::server(const Path& certificate, const Path& key) {
  Tls tls;
  tls.identify(certificate, key);
  return tls;
}

Tls Tls::client(const ClientFiles& files) {
  Tls tls;
  ::SSL_CTX_set_verify(tls.context(), SSL_VERIFY_PEER, nullptr);
  if (files.authorities.empty()) {
    tls.trust_system_authorities();
  } else {
    check_file(::SSL_CTX_load_verify_file(tls.context(), files.authorities.c_str()), files.authorities,
               "a list of certificates in PEM form");
  }
  if (!files.certificate.empty()) tls.identify(files.certificate, files.key);
  return tls;
}

void Tls::trust_system_authorities() const {
  ::SSL_CTX_set_default_verify_paths(context());
  // The OpenSSL of the relocatable archive looks for the authorities where its build host kept them. If that
  // file is missing here, we find this host's own.
  if (path_exists(::X509_get_default_cert_file()) ||
      std::getenv(::X509_get_default_cert_file_env()) != nullptr)
    return;
  if (const auto file = find_system_authorities()) ::SSL_CTX_load_verify_file(context(), file->c_str());
}

Tls Tls::mutual(const Digest& secret) {
  Tls tls;
  tls.is_mutual_ = true;
  SSL_CTX* const context = tls.context();
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key(
      ::EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr,
                                     reinterpret_cast<const unsigned char*>(secret.bytes().data()),
                                     secret.bytes().size()),
      ::EVP_PKEY_free);
  const std::unique_ptr<X509, void (*)(X509*)> certificate(::X509_new(), ::X509_free);
  X509* const fields = certificate.get();
  if (!key || fields == nullptr || ::X509_gmtime_adj(::X509_getm_notBefore(fields), 0) == nullptr ||
      ::X509_gmtime_adj(::X509_getm_notAfter(fields), 0) == nullptr ||
      ::X509_set_pubkey(fields, key.get()) != 1 || ::X509_sign(fields, key.get(), nullptr) <= 0 ||
      ::SSL_CTX_use_certificate(context, fields) != 1 || ::SSL_CTX_use_PrivateKey(context, key.get()) != 1) {
    fail(ErrorCode::kFailed, "OpenSSL cannot make a certificate: {}", last_tls_failure());
  }
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  ::SSL_CTX_set_num_tickets(context, 0);
  ::SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  ::SSL_CTX_set_cert_verify_callback(context, has_our_key, ::SSL_CTX_get0_privatekey(context));
  return tls;
}

}  // namespace aenv::http
