#pragma once

#include <map>
#include <mutex>

#include "base/codec.h"
#include "base/file.h"
#include "net/address.h"

namespace aenv::net {

// Each line that a DenialLog writes to a console log begins with this.
constexpr std::string_view kRefusalPrefix = "aenv: refused ";

// Something that a guest tried, and that its policy forbade or one of its links could not carry.
struct Denial {
  std::string protocol;  // "dns", "http", "tls", "tcp", "udp", "icmp", or an IP protocol's number
  std::optional<Endpoint> endpoint;
  std::string name;    // the host name as canonical_name gives it, or empty
  std::string reason;  // set only for a link, whose name is `name`
};

// A log with one line of JSON for each denial. It is rotated between two files of bounded size. Any thread
// may add to it.
class DenialLog {
 public:
  // Denials are also described in the `console` log, if one is given, but far more sparingly.
  explicit DenialLog(Path path, Path console = {}) : path_(std::move(path)), console_(std::move(console)) {}

  // A denial that repeats within a second is logged once. A failure to write the log is ignored.
  void add(const Denial& denial);
  // From here on, a denial is logged even if it repeats an earlier one.
  void forget_recent();

 private:
  // Lets each text through once in a period, and only so many different texts.
  struct RecentTexts {
    std::chrono::seconds period;
    size_t max_count;
    std::map<std::string, Deadline> expiries;

    bool admit(const std::string& text);
  };

  const Path path_;
  const Path console_;
  // Guards the members below, and keeps two threads from both rotating the file, which would lose the older
  // half.
  std::mutex mutex_;
  RecentTexts recent_{std::chrono::seconds(1), 256};
  // Links have an allowance of their own, so that a flood of the policy's denials cannot hide them.
  RecentTexts policy_on_console_{std::chrono::seconds(60), 32};
  RecentTexts links_on_console_{std::chrono::seconds(60), 32};
};

// One line of a log, as it is read back.
struct LoggedDenial {
  std::string time;
  std::string protocol;
  std::optional<std::string> address;
  std::optional<uint16_t> port;
  std::optional<std::string> name;
  std::optional<std::string> reason;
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
