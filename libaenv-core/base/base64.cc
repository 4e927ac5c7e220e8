#include "base/base64.h"

#include <openssl/evp.h>

#include <boost/beast/core/detail/base64.hpp>

#include "base/bytes.h"

namespace aenv {
namespace {

unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

}  // namespace

// The agent and the local commands call this. OpenSSL's encoder would link most of libcrypto into them.
std::string to_base64(std::string_view bytes) {
  namespace base64 = boost::beast::detail::base64;
  std::string text(base64::encoded_size(bytes.size()), '\0');
  base64::encode(text.data(), bytes.data(), bytes.size());
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string digits(text.substr(0, text.find_last_not_of('=') + 1));
  for (char& digit : digits) {
    digit = digit == '-' ? '+' : digit == '_' ? '/' : digit;
    if (std::isalnum(static_cast<unsigned char>(digit)) == 0 && digit != '+' && digit != '/')
      return std::nullopt;
  }
  if (digits.size() % 4 == 1) return std::nullopt;
  const size_t size = digits.size() * 3 / 4;
  digits.resize(round_up(digits.size(), 4), 'A');
  std::string bytes(digits.size() / 4 * 3, '\0');
  ::EVP_DecodeBlock(bytes_of(bytes), bytes_of(digits), static_cast<int>(digits.size()));
  bytes.resize(size);
  return bytes;
}

}  // namespace aenv
