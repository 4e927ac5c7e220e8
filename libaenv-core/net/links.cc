#include "net/links.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>

#include <algorithm>

#include "base/error.h"

namespace aenv::net {
namespace {

constexpr int kCreate = NLM_F_CREATE | NLM_F_EXCL;
constexpr int kMaxDumps = 20;

void put_address(nlmsghdr* request, uint16_t type, const Address& address) {
  const size_t length = address.is_v4() ? 4 : 16;
  mnl_attr_put(request, type, length, address.bytes().data() + 16 - length);
}

// Without the two queue counts, a veth gets queues for every CPU.
void describe_veth_end(nlmsghdr* request, const std::string& name, const layout::Mac& mac) {
  mnl_attr_put_strz(request, IFLA_IFNAME, name.c_str());
  mnl_attr_put(request, IFLA_ADDRESS, mac.size(), mac.data());
  mnl_attr_put_u32(request, IFLA_NUM_TX_QUEUES, 1);
  mnl_attr_put_u32(request, IFLA_NUM_RX_QUEUES, 1);
}

rtmsg route_header(uint8_t prefix_length, uint8_t scope, unsigned flags) {
  return {AF_INET, prefix_length, 0, 0, RT_TABLE_MAIN, RTPROT_STATIC, scope, RTN_UNICAST, flags};
}

template <typename Header>
const Header& header_of(const nlmsghdr& message) {
  return *static_cast<const Header*>(mnl_nlmsg_get_payload(&message));
}

}  // namespace

int Links::index_of(const std::string& name) {
  int index = 0;
  mnl_attr_put_strz(netlink_.begin(RTM_GETLINK, 0, ifinfomsg{}), IFLA_IFNAME, name.c_str());
  netlink_.send("finding the link " + name,
                [&](const nlmsghdr& message) { index = header_of<ifinfomsg>(message).ifi_index; });
  return index;
}

void Links::add_veth(const std::string& name, const layout::Mac& mac, const std::string& peer,
                     const layout::Mac& peer_mac, int peer_namespace) {
  nlmsghdr* request = netlink_.begin(RTM_NEWLINK, kCreate, ifinfomsg{});
  describe_veth_end(request, name, mac);
  nlattr* info = mnl_attr_nest_start(request, IFLA_LINKINFO);
  mnl_attr_put_strz(request, IFLA_INFO_KIND, "veth");
  nlattr* data = mnl_attr_nest_start(request, IFLA_INFO_DATA);
  nlattr* other_end = mnl_attr_nest_start(request, VETH_INFO_PEER);
  mnl_nlmsg_put_extra_header(request, sizeof(ifinfomsg));
  describe_veth_end(request, peer, peer_mac);
  mnl_attr_put_u32(request, IFLA_NET_NS_FD, static_cast<uint32_t>(peer_namespace));
  for (nlattr* nest : {other_end, data, info}) mnl_attr_nest_end(request, nest);
  netlink_.send("making the veth " + peer);
}

void Links::set_mac(int link, const layout::Mac& mac) {
  mnl_attr_put(netlink_.begin(RTM_SETLINK, 0, ifinfomsg{.ifi_index = link}), IFLA_ADDRESS, mac.size(),
               mac.data());
  netlink_.send("setting a link's address");
}

void Links::bring_up(int link) {
  netlink_.begin(RTM_SETLINK, 0, ifinfomsg{.ifi_index = link, .ifi_flags = IFF_UP, .ifi_change = IFF_UP});
  netlink_.send("bringing up a link");
}

void Links::remove(const std::string& name) try {
  mnl_attr_put_strz(netlink_.begin(RTM_DELLINK, 0, ifinfomsg{}), IFLA_IFNAME, name.c_str());
  netlink_.send("removing the link " + name);
} catch (const Error& error) {
  if (error.error_number() != ENODEV) throw;
}

void Links::add_address(int link, const Address& address, unsigned prefix_length) {
  const ifaddrmsg header{AF_INET, static_cast<uint8_t>(prefix_length), 0, 0, static_cast<uint32_t>(link)};
  put_address(netlink_.begin(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, header), IFA_LOCAL, address);
  netlink_.send("adding the address " + address.text());
}

void Links::add_neighbour(int link, const Address& address, const layout::Mac& mac) {
  nlmsghdr* request =
      netlink_.begin(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE,
                     ndmsg{.ndm_family = AF_INET, .ndm_ifindex = link, .ndm_state = NUD_PERMANENT});
  put_address(request, NDA_DST, address);
  mnl_attr_put(request, NDA_LLADDR, mac.size(), mac.data());
  netlink_.send("adding the neighbour " + address.text());
}

bool Links::try_route_to(int link, const Address& address) try {
  nlmsghdr* request = netlink_.begin(RTM_NEWROUTE, kCreate, route_header(32, RT_SCOPE_LINK, 0));
  put_address(request, RTA_DST, address);
  mnl_attr_put_u32(request, RTA_OIF, static_cast<uint32_t>(link));
  netlink_.send("adding a route to " + address.text());
  return true;
} catch (const Error& error) {
  if (error.error_number() != EEXIST) throw;
  return false;
}

void Links::add_default_route(int link, const Address& gateway) {
  nlmsghdr* request =
      netlink_.begin(RTM_NEWROUTE, kCreate, route_header(0, RT_SCOPE_UNIVERSE, RTNH_F_ONLINK));
  put_address(request, RTA_GATEWAY, gateway);
  mnl_attr_put_u32(request, RTA_OIF, static_cast<uint32_t>(link));
  netlink_.send("adding the default route");
}

std::vector<Cidr> Links::routes(uint8_t type) {
  for (int attempt = 1;; ++attempt) {
    std::vector<Cidr> ranges;
    try {
      netlink_.begin(RTM_GETROUTE, NLM_F_DUMP, rtmsg{.rtm_family = AF_INET});
      netlink_.send("listing routes", [&](const nlmsghdr& message) {
        const auto& route = header_of<rtmsg>(message);
        // Other routing tables are skipped. A transparent proxy's table has a local route for every address,
        // but it applies only to marked packets.
        if (route.rtm_type != type || (route.rtm_table != RT_TABLE_LOCAL && route.rtm_table != RT_TABLE_MAIN))
          return;
        const ByteView first = attribute_of(message, sizeof route, RTA_DST);
        ranges.push_back(
            {Address::v4(first.size() == 4 ? load_be<uint32_t>(first.data()) : 0), 96U + route.rtm_dst_len});
      });
      return ranges;
    } catch (const Error& error) {
      // EINTR means that the table changed during the dump. A new socket discards the rest of that dump.
      if (error.error_number() != EINTR || attempt == kMaxDumps) throw;
      netlink_ = Netlink(NETLINK_ROUTE);
    }
  }
}

bool Links::has_default_route() {
  const std::vector<Cidr> ranges = routes(RTN_UNICAST);
  return std::count(ranges.begin(), ranges.end(), Cidr{Address::v4(0), 96}) > 0;
}

std::vector<Cidr> Links::own_ranges() { return routes(RTN_LOCAL); }

bool Links::is_own(const Address& address) {
  const rtmsg header{.rtm_family = static_cast<uint8_t>(address.is_v4() ? AF_INET : AF_INET6),
                     .rtm_dst_len = static_cast<uint8_t>(address.is_v4() ? 32 : 128)};
  put_address(netlink_.begin(RTM_GETROUTE, 0, header), RTA_DST, address);
  bool own = false;
  try {
    netlink_.send("finding a route", [&](const nlmsghdr& message) {
      const uint8_t type = header_of<rtmsg>(message).rtm_type;
      own = type == RTN_LOCAL || type == RTN_ANYCAST;
    });
  } catch (const Error& error) {
    if (error.error_number() != ENETUNREACH && error.error_number() != EHOSTUNREACH) throw;
  }
  return own;
}

UniqueFd watch_addresses() { return Netlink(NETLINK_ROUTE, RTMGRP_IPV4_IFADDR).release(); }

}  // namespace aenv::net
