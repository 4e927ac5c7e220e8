#include "net/address.h"

#include <arpa/inet.h>

#include "base/error.h"
#include "base/text.h"

namespace aenv::net {
namespace {

constexpr unsigned kMappedBits = 96;
constexpr size_t kMappedBytes = kMappedBits / 8;

Address masked(const Address& address, unsigned bits) {
  Address::Bytes bytes = address.bytes();
  for (size_t i = bits / 8; i < bytes.size(); ++i)
    bytes[i] &= static_cast<uint8_t>(i == bits / 8 ? 0xff00 >> bits % 8 : 0);
  return Address(bytes);
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string terminated(text);
  in_addr four{};
  if (::inet_pton(AF_INET, terminated.c_str(), &four) == 1) return v4(ntohl(four.s_addr));
  Bytes six{};
  if (::inet_pton(AF_INET6, terminated.c_str(), six.data()) == 1) return Address(six);
  return std::nullopt;
}

bool Address::is_v4() const { return std::memcmp(bytes_.data(), v4(0).bytes_.data(), kMappedBytes) == 0; }

uint32_t Address::v4_number() const {
  return load_be<uint32_t>(std::as_bytes(std::span(bytes_)).data() + kMappedBytes);
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  return ::inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes_[is_v4() ? kMappedBytes : 0], buffer.data(),
                     buffer.size());
}

std::optional<Cidr> Cidr::parse(std::string_view text) {
  const size_t slash = text.find('/');
  const auto address = Address::parse(text.substr(0, slash));
  if (!address) return std::nullopt;
  if (slash == std::string_view::npos) return Cidr{*address};
  const unsigned max = text.find(':') == std::string_view::npos ? 32 : 128;
  const auto length = parse_unsigned(text.substr(slash + 1));
  if (!length || *length > max)
    fail(ErrorCode::kUsage, "'{}' needs a prefix length from 0 to {}", printable(text), max);
  const unsigned bits = 128 - max + static_cast<unsigned>(*length);
  const Cidr range{masked(*address, bits), bits};
  if (range.first != *address) {
    fail(ErrorCode::kUsage, "'{}' has bits set past its prefix; write {} or {}", text, range.text(),
         address->text());
  }
  return range;
}

// An IPv6 range, even ::/0, contains no IPv4 address.
bool Cidr::contains(const Address& address) const {
  return masked(address, bits) == first && address.is_v4() == first.is_v4();
}

std::string Cidr::text() const {
  if (bits == 128) return first.text();
  return fmt::format("{}/{}", first.text(), first.is_v4() ? bits - kMappedBits : bits);
}

Endpoint Endpoint::of(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    sockaddr_in four{};
    std::memcpy(&four, address, sizeof four);
    return {Address::v4(ntohl(four.sin_addr.s_addr)), ntohs(four.sin_port)};
  }
  sockaddr_in6 six{};
  std::memcpy(&six, address, sizeof six);
  return {Address(std::to_array(six.sin6_addr.s6_addr)), ntohs(six.sin6_port)};
}

socklen_t Endpoint::store(sockaddr_storage& storage) const {
  if (address.is_v4()) {
    const sockaddr_in four{AF_INET, htons(port), {htonl(address.v4_number())}};
    std::memcpy(&storage, &four, sizeof four);
    return sizeof four;
  }
  sockaddr_in6 six{AF_INET6, htons(port)};
  std::memcpy(&six.sin6_addr, address.bytes().data(), sizeof six.sin6_addr);
  std::memcpy(&storage, &six, sizeof six);
  return sizeof six;
}

std::string Endpoint::text() const {
  return address.is_v4() ? fmt::format("{}:{}", address.text(), port)
                         : fmt::format("[{}]:{}", address.text(), port);
}

uint16_t parse_port(std::string_view text) {
  const auto number = parse_unsigned(text);
  if (!number || *number == 0 || *number > UINT16_MAX)
    fail(ErrorCode::kUsage, "'{}' is not a port from 1 to 65535", printable(text));
  return static_cast<uint16_t>(*number);
}

}  // namespace aenv::net
