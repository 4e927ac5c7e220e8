#include "net/denials.h"

#include <arpa/inet.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "net/layout.h"
#include "net/netlink.h"

namespace aenv::net {
namespace {

constexpr uint64_t kMaxFileBytes = 512 * kKiB;
constexpr size_t kMaxRecent = 256;
constexpr size_t kIpHeaderBytes = 20;

Path rotated_path(const Path& path) { return path.native() + ".1"; }

std::optional<Denial> denial_of(ByteView packet) {
  if (packet.size() < kIpHeaderBytes || load_be<uint8_t>(packet.data()) >> 4 != 4) return std::nullopt;
  const size_t header_bytes = size_t{load_be<uint8_t>(packet.data()) & 15U} * 4;
  const auto protocol = load_be<uint8_t>(&packet[9]);
  Endpoint endpoint{Address::v4(load_be<uint32_t>(&packet[16]))};
  if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP)
    return Denial{protocol == IPPROTO_ICMP ? "icmp" : std::to_string(protocol), endpoint};
  if (packet.size() >= header_bytes + 4) endpoint.port = load_be<uint16_t>(&packet[header_bytes + 2]);
  return Denial{protocol == IPPROTO_TCP ? "tcp" : "udp", endpoint};
}

}  // namespace

void DenialLog::add(const Denial& denial) try {
  // No field can hold a character that JSON would have to escape.
  std::string fields = fmt::format(R"("protocol":"{}")", denial.protocol);
  if (denial.endpoint) fields += fmt::format(R"(,"address":"{}")", denial.endpoint->address.text());
  if (denial.endpoint && denial.endpoint->port != 0)
    fields += fmt::format(R"(,"port":{})", denial.endpoint->port);
  if (!denial.name.empty()) fields += fmt::format(R"(,"name":"{}")", denial.name);

  const std::lock_guard lock(mutex_);
  std::erase_if(recent_, [](const auto& entry) { return entry.second.passed(); });
  if (recent_.size() == kMaxRecent ||
      !recent_.emplace(fields, Deadline::after(std::chrono::seconds(1))).second)
    return;
  const UniqueFd file = open_file(path_, O_WRONLY | O_CREAT | O_APPEND);
  write_all(file.get(), as_bytes(fmt::format("{{\"time\":\"{}\",{}}}\n", timestamp_now(), fields)),
            path_.native());
  if (size_of(file.get(), path_.native()) > kMaxFileBytes) rename_path(path_, rotated_path(path_));
} catch (const Error&) {
  // The disk is full, or the VM is being removed.
}

void DenialLog::forget_recent() {
  const std::lock_guard lock(mutex_);
  recent_.clear();
}

void serialize(Codec& codec, LoggedDenial& denial) {
  codec.defaulted("time", denial.time);
  codec.defaulted("protocol", denial.protocol);
  codec.optional("address", denial.address);
  codec.optional("port", denial.port);
  codec.optional("name", denial.name);
}

std::vector<std::string> read_denials(const Path& path) {
  std::vector<std::string> lines;
  for (const Path& part : {rotated_path(path), path}) {
    const std::string text = read_file_if_exists(part).value_or("");
    for (const std::string_view line : split(text, '\n')) {
      // A full disk may have cut a line short. The next entry then begins in the middle of that line.
      if (const size_t start = line.rfind('{'); start != std::string_view::npos && line.ends_with('}'))
        lines.emplace_back(line.substr(start));
    }
  }
  return lines;
}

std::vector<std::string> take_denials(const Path& path) {
  // What is added from here on goes to a new file.
  const Path taken = path.native() + ".taken";
  if (path_exists(rotated_path(path))) rename_path(rotated_path(path), rotated_path(taken));
  if (path_exists(path)) rename_path(path, taken);
  const std::vector<std::string> lines = read_denials(taken);
  remove_tree(taken);
  remove_tree(rotated_path(taken));

  std::vector<std::string> refused;
  std::set<std::string> seen;
  for (const std::string& line : lines) {
    const auto denial = from_json_text<LoggedDenial>(line, path.native());
    std::string text = denial.name.value_or(denial.address.value_or(""));
    if (denial.port) text += fmt::format(":{}", *denial.port);
    text += fmt::format(" ({})", denial.protocol);
    if (seen.insert(text).second) refused.push_back(std::move(text));
  }
  return refused;
}

UniqueFd open_packet_log() {
  Netlink netlink(NETLINK_NETFILTER);
  nlmsghdr* request = netlink.begin(NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0,
                                    nfgenmsg{AF_UNSPEC, NFNETLINK_V0, htons(layout::kLogGroup)});
  const nfulnl_msg_config_cmd bind{NFULNL_CFG_CMD_BIND};
  mnl_attr_put(request, NFULA_CFG_CMD, sizeof bind, &bind);
  netlink.send("opening the packet filter's log");
  return netlink.release();
}

void read_packet_log(int socket, DenialLog& log) {
  read_notifications(socket, [&](const nlmsghdr& message) {
    if (const auto denial = denial_of(attribute_of(message, sizeof(nfgenmsg), NFULA_PAYLOAD)))
      log.add(*denial);
  });
}

}  // namespace aenv::net
