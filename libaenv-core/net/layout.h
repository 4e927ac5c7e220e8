#pragma once

#include "net/address.h"

// The addresses that every VM has. The guest's memory in every snapshot holds them, so they can never change.
//
//   guest --- tap0 [the VM's namespace] uplink --- the host
//                     |
//                   links --- the supervisor --- the agents of other VMs
namespace aenv::net::layout {

constexpr Address kGateway = Address::v4(0x0ad50001);  // 10.213.0.1
constexpr Address kGuest = Address::v4(0x0ad50002);
constexpr Address kGuestMask = Address::v4(0xfffffffc);
constexpr Cidr kGuestLink{Address::v4(0x0ad50000), 96 + 30};
// The gateway's name. A TCP connection to the gateway reaches the same port on the host's loopback, where the
// policy allows.
constexpr std::string_view kHostName = "host.aenv.internal";
constexpr Address kLoopback = Address::v4(0x7f000001);

using Mac = std::array<uint8_t, 6>;
constexpr Mac kGatewayMac{6, 0, 0, 0, 0, 1};

constexpr const char* kTap = "tap0";
constexpr const char* kUplink = "uplink";
constexpr const char* kLinkTun = "links";
constexpr uint16_t kDnsPort = 53;
constexpr uint16_t kProxyPort = 1;
constexpr uint16_t kLinkPort = 2;
constexpr uint16_t kLogGroup = 1;

// The addresses between the VMs' namespaces and the host, to which no guest may send anything:
// 169.254.192.0/18. Each veth takes one address of the first half. pasta and slirp4netns use the start of the
// second.
constexpr Cidr kUplinks{Address::v4(0xa9fec000), 96 + 18};
constexpr Cidr kVeths{kUplinks.first, 96 + 19};
constexpr Cidr kUserUplink{Address::v4(0xa9fee000), 96 + 24};
constexpr std::string_view kVethPrefix = "aenv-";

}  // namespace aenv::net::layout
