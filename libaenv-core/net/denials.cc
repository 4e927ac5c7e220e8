#include "net/denials.h"

#include <arpa/inet.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "net/layout.h"
#include "net/netlink.h"

namespace aenv::net {
namespace {

constexpr uint64_t kMaxFileBytes = 512 * kKiB;
constexpr size_t kMaxReasonBytes = 300;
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

LoggedDenial untimed_entry_of(const Denial& denial) {
  LoggedDenial entry{.protocol = denial.protocol};
  if (denial.endpoint) entry.address = denial.endpoint->address.text();
  if (denial.endpoint && denial.endpoint->port != 0) entry.port = denial.endpoint->port;
  if (!denial.name.empty()) entry.name = denial.name;
  // The reason may hold another guest's words. read_denials finds the start of an entry by its brace.
  std::string reason = printable(denial.reason.substr(0, kMaxReasonBytes));
  std::replace(reason.begin(), reason.end(), '{', '(');
  if (!reason.empty()) entry.reason = fmt::format("link {}: {}", denial.name, reason);
  return entry;
}

// "example.com (dns)", "192.0.2.1:22 (tcp)"
std::string subject_of(const LoggedDenial& denial) {
  return fmt::format("{}{} ({})", denial.name.value_or(denial.address.value_or("")),
                     denial.port ? fmt::format(":{}", *denial.port) : "", denial.protocol);
}

// Returns the file's new size.
uint64_t append_line(const Path& path, const std::string& line) {
  const UniqueFd file = open_file(path, O_WRONLY | O_CREAT | O_APPEND);
  write_all(file.get(), as_bytes(line + "\n"), path.native());
  return size_of(file.get(), path.native());
}

}  // namespace

bool DenialLog::RecentTexts::admit(const std::string& text) {
  std::erase_if(expiries, [](const auto& entry) { return entry.second.passed(); });
  return expiries.size() < max_count && expiries.emplace(text, Deadline::after(period)).second;
}

void DenialLog::add(const Denial& denial) try {
  LoggedDenial entry = untimed_entry_of(denial);
  const std::string line = fmt::format("{}{}: {}", kRefusalPrefix, subject_of(entry),
                                       entry.reason.value_or("the network policy does not allow it"));
  const std::lock_guard lock(mutex_);
  if (!console_.empty() && (entry.reason ? links_on_console_ : policy_on_console_).admit(line))
    append_line(console_, line);
  if (!recent_.admit(line + entry.address.value_or(""))) return;
  entry.time = timestamp_now();
  if (append_line(path_, to_json_text(entry)) > kMaxFileBytes) rename_path(path_, rotated_path(path_));
} catch (const Error&) {
  // The disk is full, or the VM is being removed.
}

void DenialLog::forget_recent() {
  const std::lock_guard lock(mutex_);
  recent_.expiries.clear();
}

void serialize(Codec& codec, LoggedDenial& denial) {
  codec.defaulted("time", denial.time);
  codec.defaulted("protocol", denial.protocol);
  codec.optional("address", denial.address);
  codec.optional("port", denial.port);
  codec.optional("name", denial.name);
  codec.optional("reason", denial.reason);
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
    std::string text = subject_of(from_json_text<LoggedDenial>(line, path.native()));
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
