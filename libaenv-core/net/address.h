#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace aenv::net {

// An IP address. IPv4 is held in its IPv6-mapped form, so that ::ffff:10.0.0.1 cannot bypass a rule for
// 10.0.0.1.
class Address {
 public:
  using Bytes = std::array<uint8_t, 16>;

  constexpr Address() = default;
  constexpr explicit Address(const Bytes& bytes) : bytes_(bytes) {}
  static constexpr Address v4(uint32_t number) {
    const auto byte = [&](int shift) { return static_cast<uint8_t>(number >> shift); };
    return Address({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, byte(24), byte(16), byte(8), byte(0)});
  }
  static std::optional<Address> parse(std::string_view text);

  [[nodiscard]] const Bytes& bytes() const { return bytes_; }
  [[nodiscard]] bool is_v4() const;
  // The last 32 bits, in the host's byte order.
  [[nodiscard]] uint32_t v4_number() const;
  [[nodiscard]] std::string text() const;
  auto operator<=>(const Address&) const = default;

 private:
  Bytes bytes_{};
};

struct Cidr {
  Address first;
  unsigned bits = 128;  // the prefix length in the IPv6-mapped form: 10.0.0.0/8 has 104

  // Parses "ADDRESS[/BITS]". Returns nothing if ADDRESS is not an IP address, and throws kUsage if BITS does
  // not fit it.
  static std::optional<Cidr> parse(std::string_view text);

  [[nodiscard]] bool contains(const Address& address) const;
  [[nodiscard]] std::string text() const;
  bool operator==(const Cidr&) const = default;
};

struct Endpoint {
  Address address;
  uint16_t port = 0;

  static Endpoint of(const sockaddr* address);

  [[nodiscard]] int family() const { return address.is_v4() ? AF_INET : AF_INET6; }
  // Writes the endpoint as a sockaddr, and returns its length.
  socklen_t store(sockaddr_storage& storage) const;
  [[nodiscard]] std::string text() const;
};

// Parses a port from 1 to 65535. Anything else is kUsage.
uint16_t parse_port(std::string_view text);

}  // namespace aenv::net
