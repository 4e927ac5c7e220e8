#pragma once

#include <map>
#include <mutex>

#include "base/file.h"
#include "net/address.h"

namespace aenv::net {

// Something that a guest tried and its policy forbade.
struct Denial {
  std::string protocol;  // "dns", "http", "tls", "tcp", "udp", "icmp", or an IP protocol's number
  std::optional<Endpoint> endpoint;
  std::string name;  // canonical, or empty
};

// A line of JSON for each denial, in two files of bounded size. Any thread may add.
class DenialLog {
 public:
  explicit DenialLog(Path path) : path_(std::move(path)) {}

  // Repeats within a second count once. A log that cannot be written does not stop the denial.
  void add(const Denial& denial);
  // From here on, a denial is logged even if it repeats an earlier one.
  void forget_recent();

 private:
  const Path path_;
  std::mutex mutex_;
  std::map<std::string, Deadline> recent_;
};

// The whole lines of a log, oldest first.
std::vector<std::string> read_denials(const Path& path);
// Empties a log, and returns what was refused, each once and in words: "example.com (dns)", "192.0.2.1:22
// (tcp)".
std::vector<std::string> take_denials(const Path& path);

// A socket on which the filter of this network namespace reports the packets that it refuses.
UniqueFd open_packet_log();
void read_packet_log(int socket, DenialLog& log);

}  // namespace aenv::net
