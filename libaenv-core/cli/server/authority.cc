#include "cli/server/authority.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/random.h"
#include "base/sha256.h"
#include "base/text.h"
#include "net/address.h"
#include "server/common/credentials.h"

namespace aenv::cli {
namespace {

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

void check(bool succeeded) {
  if (!succeeded) fail(ErrorCode::kFailed, "OpenSSL cannot make a certificate: {}", http::last_tls_failure());
}

template <typename Object>
Owned<Object> own(Object* object, void (*release)(Object*)) {
  check(object != nullptr);
  return {object, release};
}

// The curve is P-256, since browsers accept no Ed25519 certificate.
Owned<EVP_PKEY> derive_key(const Digest& seed, std::string_view purpose) {
  const Digest bytes = sha256(fmt::format("{}:{}", purpose, seed.hex()));
  const auto scalar = own(::BN_bin2bn(reinterpret_cast<const unsigned char*>(bytes.bytes().data()),
                                      static_cast<int>(bytes.bytes().size()), nullptr),
                          ::BN_clear_free);
  // A private key must be less than the order of the curve, which any 255-bit number is.
  check(::BN_rshift1(scalar.get(), scalar.get()) == 1);
  const auto curve = own(::EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1), ::EC_GROUP_free);
  const auto point = own(::EC_POINT_new(curve.get()), ::EC_POINT_free);
  std::array<unsigned char, 65> encoded{};
  check(::EC_POINT_mul(curve.get(), point.get(), scalar.get(), nullptr, nullptr, nullptr) == 1 &&
        ::EC_POINT_point2oct(curve.get(), point.get(), POINT_CONVERSION_UNCOMPRESSED, encoded.data(),
                             encoded.size(), nullptr) == encoded.size());

  const auto builder = own(::OSSL_PARAM_BLD_new(), ::OSSL_PARAM_BLD_free);
  check(::OSSL_PARAM_BLD_push_utf8_string(builder.get(), OSSL_PKEY_PARAM_GROUP_NAME, SN_X9_62_prime256v1,
                                          0) == 1 &&
        ::OSSL_PARAM_BLD_push_BN(builder.get(), OSSL_PKEY_PARAM_PRIV_KEY, scalar.get()) == 1 &&
        ::OSSL_PARAM_BLD_push_octet_string(builder.get(), OSSL_PKEY_PARAM_PUB_KEY, encoded.data(),
                                           encoded.size()) == 1);
  const auto parameters = own(::OSSL_PARAM_BLD_to_param(builder.get()), ::OSSL_PARAM_free);
  const auto context = own(::EVP_PKEY_CTX_new_from_name(nullptr, "EC", nullptr), ::EVP_PKEY_CTX_free);
  EVP_PKEY* key = nullptr;
  check(::EVP_PKEY_fromdata_init(context.get()) == 1 &&
        ::EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_KEYPAIR, parameters.get()) == 1);
  return own(key, ::EVP_PKEY_free);
}

struct Identity {
  Owned<EVP_PKEY> key;
  Owned<X509> certificate;
};

using Extensions = std::vector<std::pair<int, std::string>>;

// Makes a certificate for `key`, which is self-signed if `issuer` is null. The certificate never expires,
// because nothing would renew it in a long-running server.
Identity issue(Owned<EVP_PKEY> key, const std::string& name, Extensions extensions, const Identity* issuer) {
  Identity made{std::move(key), own(::X509_new(), ::X509_free)};
  X509* const fields = made.certificate.get();
  const Identity& signer = issuer != nullptr ? *issuer : made;
  check(::X509_set_version(fields, X509_VERSION_3) == 1 &&
        ::ASN1_INTEGER_set_uint64(::X509_get_serialNumber(fields),
                                  parse_unsigned("1" + random_hex(14), 16).value()) == 1 &&
        ::ASN1_TIME_set_string_X509(::X509_getm_notBefore(fields), "20200101000000Z") == 1 &&
        ::ASN1_TIME_set_string_X509(::X509_getm_notAfter(fields), "99991231235959Z") == 1 &&
        ::X509_NAME_add_entry_by_NID(::X509_get_subject_name(fields), NID_commonName, MBSTRING_ASC,
                                     reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) == 1 &&
        ::X509_set_issuer_name(fields, ::X509_get_subject_name(signer.certificate.get())) == 1 &&
        ::X509_set_pubkey(fields, made.key.get()) == 1);

  // Strict clients, such as Python since 3.13, reject a certificate that lacks these key identifiers.
  extensions.insert(extensions.end(),
                    {{NID_subject_key_identifier, "hash"}, {NID_authority_key_identifier, "keyid:always"}});
  X509V3_CTX context{};
  ::X509V3_set_ctx(&context, signer.certificate.get(), fields, nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    const auto extension =
        own(::X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()), ::X509_EXTENSION_free);
    check(::X509_add_ext(fields, extension.get(), -1) == 1);
  }
  check(::X509_sign(fields, signer.key.get(), ::EVP_sha256()) > 0);
  return made;
}

// Returns the authority's key and certificate. Each seed gives another subject name, so that a client can
// trust several of these authorities at once.
Identity root_of(const Digest& seed) {
  return issue(
      derive_key(seed, "authority"), "aenv authority " + sha256("name:" + seed.hex()).short_hex(),
      {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"}, {NID_key_usage, "critical,keyCertSign"}},
      nullptr);
}

std::string as_pem(const std::function<int(BIO*)>& write) {
  const auto buffer = own(::BIO_new(::BIO_s_mem()), ::BIO_free_all);
  check(write(buffer.get()) == 1);
  std::string text(::BIO_ctrl_pending(buffer.get()), '\0');
  check(::BIO_read(buffer.get(), text.data(), static_cast<int>(text.size())) > 0);
  return text;
}

}  // namespace

std::string Authority::certificate() const {
  return as_pem([&](BIO* to) { return ::PEM_write_bio_X509(to, root_of(seed_).certificate.get()); });
}

http::Tls Authority::server_for(const std::set<std::string>& names) const {
  std::vector<std::string> entries;
  for (const std::string& name : names)
    entries.push_back((net::Address::parse(name) ? "IP:" : "DNS:") + name);
  const Identity root = root_of(seed_);
  const Identity server = issue(derive_key(seed_, "server"), "aenv server",
                                {{NID_basic_constraints, "critical,CA:FALSE"},
                                 {NID_key_usage, "critical,digitalSignature"},
                                 {NID_ext_key_usage, "serverAuth"},
                                 {NID_subject_alt_name, join(entries, ",")}},
                                &root);
  const std::string text =
      as_pem([&](BIO* to) { return ::PEM_write_bio_X509(to, server.certificate.get()); }) +
      as_pem([&](BIO* to) {
        return ::PEM_write_bio_PrivateKey(to, server.key.get(), nullptr, nullptr, 0, nullptr, nullptr);
      });
  const UniqueFd file = make_memory_file("certificate", as_bytes(text));
  return http::Tls::server(fd_path(file.get()), fd_path(file.get()));
}

Authority find_authority(const store::Store& store, const cluster::Secret* secret) {
  if (secret != nullptr) return Authority(secret->authority_seed());
  // Constructing the credentials creates the seed file if it does not exist yet.
  const server::Credentials credentials(store);
  return Authority(sha256(fmt::format("authority:{}", trim(read_file(store.api() / "seed")))));
}

}  // namespace aenv::cli
