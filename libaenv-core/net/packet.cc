#include "net/packet.h"

#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include <atomic>

#include "net/reader.h"

namespace aenv::net {
namespace {

constexpr size_t kPlainHeaderBytes = 20, kUdpHeaderBytes = 8;
constexpr size_t kLengthAt = 2, kFragmentAt = 6, kHeaderChecksumAt = 10;
constexpr size_t kIcmpChecksumAt = 2, kUdpChecksumAt = 6, kTcpChecksumAt = 16;

struct IpHeader {
  std::string_view bytes;
  std::string_view payload;
  size_t id = 0;
  size_t offset_bytes = 0;
  bool more_fragments = false;
  size_t protocol = 0;
  Address from;
  Address to;

  static std::optional<IpHeader> parse(std::string_view packet) {
    FieldReader reader(packet);
    const size_t version_and_size = reader.number(1);
    reader.take(1);
    const size_t total_bytes = reader.number(2);
    IpHeader header{.id = reader.number(2)};
    const size_t fragment = reader.number(2);
    header.offset_bytes = (fragment & IP_OFFMASK) * 8;
    header.more_fragments = (fragment & IP_MF) != 0;
    reader.take(1);
    header.protocol = reader.number(1);
    reader.take(2);
    header.from = Address::v4(static_cast<uint32_t>(reader.number(4)));
    header.to = Address::v4(static_cast<uint32_t>(reader.number(4)));
    const size_t size_bytes = (version_and_size & 15) * 4;
    if (!reader.ok() || version_and_size >> 4 != IPVERSION || size_bytes < kPlainHeaderBytes ||
        total_bytes < size_bytes || total_bytes > packet.size()) {
      return std::nullopt;
    }
    header.bytes = packet.substr(0, size_bytes);
    header.payload = packet.substr(size_bytes, total_bytes - size_bytes);
    return header;
  }

  [[nodiscard]] bool is_fragment() const { return more_fragments || offset_bytes > 0; }
};

void set_field(std::string& bytes, size_t at, size_t value) {
  store_be(as_mutable_bytes(bytes).data() + at, static_cast<uint16_t>(value));
}

// The checksum of RFC 1071. It is never 0, which to UDP would mean that there is none.
size_t checksum_of(std::string_view bytes) {
  size_t sum = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    sum += size_t{static_cast<unsigned char>(bytes[i])} << (i % 2 == 0 ? 8 : 0);
  return 0xffff - sum % 0xffff;
}

// `payload` has zeros at `checksum_at`, where its checksum goes.
std::string ip_packet(const Address& from, const Address& to, size_t protocol, std::string payload,
                      size_t checksum_at) {
  static std::atomic<uint16_t> next_id;
  std::string addresses;
  put_number(addresses, from.v4_number(), 4);
  put_number(addresses, to.v4_number(), 4);
  std::string pseudo_header;
  if (protocol != IPPROTO_ICMP) {
    pseudo_header = addresses;
    put_number(pseudo_header, protocol, 2);
    put_number(pseudo_header, payload.size(), 2);
  }
  set_field(payload, checksum_at, checksum_of(pseudo_header + payload));

  std::string header;
  put_number(header, IPVERSION << 12 | kPlainHeaderBytes / 4 << 8, 2);
  put_number(header, kPlainHeaderBytes + payload.size(), 2);
  put_number(header, next_id++, 2);
  put_number(header, 0, 2);  // the kernel may fragment it
  put_number(header, IPDEFTTL << 8 | protocol, 2);
  put_number(header, 0, 2);
  header += addresses;
  set_field(header, kHeaderChecksumAt, checksum_of(header));
  return header + payload;
}

std::string icmp_answer(const Packet& packet, size_t type, size_t code, std::string_view rest) {
  std::string message;
  put_number(message, type << 24 | code << 16, 4);
  return ip_packet(packet.to.address, packet.from.address, IPPROTO_ICMP, message.append(rest),
                   kIcmpChecksumAt);
}

std::string tcp_reset_for(const Packet& syn) {
  std::string segment;
  put_number(segment, syn.to.port, 2);
  put_number(segment, syn.from.port, 2);
  put_number(segment, 0, 4);
  put_number(segment, syn.sequence + 1, 4);
  put_number(segment, sizeof(tcphdr) / 4 << 12 | TH_RST | TH_ACK, 2);
  segment.resize(sizeof(tcphdr));
  return ip_packet(syn.to.address, syn.from.address, IPPROTO_TCP, segment, kTcpChecksumAt);
}

}  // namespace

std::optional<Packet> Packet::parse(std::string_view bytes) {
  const auto header = IpHeader::parse(bytes);
  if (!header) return std::nullopt;
  Packet packet{.from = {header->from}, .to = {header->to}, .bytes = bytes};
  if (header->is_fragment()) return packet;
  FieldReader reader(header->payload);
  if (header->protocol == IPPROTO_TCP || header->protocol == IPPROTO_UDP) {
    packet.from.port = static_cast<uint16_t>(reader.number(2));
    packet.to.port = static_cast<uint16_t>(reader.number(2));
  }
  if (header->protocol == IPPROTO_TCP) {
    packet.sequence = static_cast<uint32_t>(reader.number(4));
    reader.take(5);
    if ((reader.number(1) & (TH_SYN | TH_ACK | TH_RST | TH_FIN)) == TH_SYN) packet.kind = Kind::kTcpSyn;
  } else if (header->protocol == IPPROTO_UDP) {
    const size_t length_bytes = reader.number(2);
    reader.take(2);
    if (length_bytes < kUdpHeaderBytes) return std::nullopt;
    packet.data = reader.take(length_bytes - kUdpHeaderBytes);
    packet.kind = Kind::kUdp;
  } else if (header->protocol == IPPROTO_ICMP && reader.number(4) >> 24 == ICMP_ECHO) {
    packet.data = reader.take(reader.left());
    packet.kind = Kind::kEchoRequest;
  }
  return reader.ok() ? std::optional(packet) : std::nullopt;
}

std::optional<std::string_view> Defragmenter::add(std::string_view bytes) {
  const auto header = IpHeader::parse(bytes);
  if (!header || !header->is_fragment()) return bytes;
  if (header->offset_bytes == 0) {
    packet_.assign(header->bytes).append(header->payload);
    return std::nullopt;
  }
  const auto first = IpHeader::parse(packet_);
  if (!first || !first->more_fragments || first->id != header->id ||
      first->bytes.size() + header->offset_bytes != packet_.size() ||
      packet_.size() + header->payload.size() > kMaxPacketBytes) {
    return std::nullopt;
  }
  const size_t header_bytes = first->bytes.size();
  packet_ += header->payload;
  if (header->more_fragments) return std::nullopt;
  set_field(packet_, kLengthAt, packet_.size());
  set_field(packet_, kFragmentAt, 0);
  set_field(packet_, kHeaderChecksumAt, 0);
  set_field(packet_, kHeaderChecksumAt, checksum_of(std::string_view(packet_).substr(0, header_bytes)));
  return packet_;
}

std::string udp_packet(const Endpoint& from, const Endpoint& to, std::string_view data) {
  std::string datagram;
  for (const size_t field : {size_t{from.port}, size_t{to.port}, kUdpHeaderBytes + data.size(), size_t{0}})
    put_number(datagram, field, 2);
  return ip_packet(from.address, to.address, IPPROTO_UDP, datagram.append(data), kUdpChecksumAt);
}

std::string echo_reply_to(const Packet& request) {
  return icmp_answer(request, ICMP_ECHOREPLY, 0, request.data);
}

std::string refusal_of(const Packet& packet) {
  if (packet.kind == Packet::Kind::kTcpSyn) return tcp_reset_for(packet);
  // An ICMP error has four unused bytes, and then quotes the start of the packet that it is about.
  constexpr size_t kQuotedBytes = 128;
  return icmp_answer(packet, ICMP_DEST_UNREACH,
                     packet.kind == Packet::Kind::kUdp ? ICMP_PORT_UNREACH : ICMP_HOST_UNREACH,
                     std::string(4, '\0').append(packet.bytes.substr(0, kQuotedBytes)));
}

}  // namespace aenv::net
