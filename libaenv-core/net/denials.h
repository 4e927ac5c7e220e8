#pragma once

#include <map>
#include <mutex>

#include "base/codec.h"
#include "base/file.h"
#include "net/address.h"

namespace aenv::net {

// Something that a guest tried and its policy forbade.
struct Denial {
  std::string protocol;  // "dns", "http", "tls", "tcp", "udp", "icmp", or an IP protocol's number
  std::optional<Endpoint> endpoint;
  std::string name;  // the host name as canonical_name gives it, or empty
};

// A log with one line of JSON for each denial. It is rotated between two files of bounded size. Any thread
// may add to it.
class DenialLog {
 public:
  explicit DenialLog(Path path) : path_(std::move(path)) {}

  // A denial that repeats within a second is logged once. A failure to write the log is ignored.
  void add(const Denial& denial);
  // From here on, a denial is logged even if it repeats an earlier one.
  void forget_recent();

 private:
  const Path path_;
  // Guards recent_, and keeps two threads from both rotating the file, which would lose the older half.
  std::mutex mutex_;
  std::map<std::string, Deadline> recent_;
};

// One line of a log, as it is read back.
struct LoggedDenial {
  std::string time;
  std::string protocol;
  std::optional<std::string> address;
  std::optional<uint16_t> port;
  std::optional<std::string> name;
};
void serialize(Codec& codec, LoggedDenial& denial);

// Returns the complete lines of a log, oldest first. Each is the JSON of a LoggedDenial.
std::vector<std::string> read_denials(const Path& path);
// Empties a log, and returns each thing that was refused once, as text: "example.com (dns)", "192.0.2.1:22
// (tcp)".
std::vector<std::string> take_denials(const Path& path);

// A socket on which the filter of this network namespace reports the packets that it refuses.
UniqueFd open_packet_log();
void read_packet_log(int socket, DenialLog& log);

}  // namespace aenv::net
