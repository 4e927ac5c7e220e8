#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

// The wire format between the host and the guest agent, as aenv-agent(7) describes it. A snapshot holds the
// agent that it was made with, so numbers here are never changed or reused, and both ends skip frames and
// fields that they do not know.
namespace aenv::agent {

constexpr uint32_t kProtocolVersion = 3;
// From this version on, an agent gives each new VM a boot ID of its own.
constexpr uint32_t kFirstVersionWithBootId = 2;
// From this version on, an agent takes a command's secrets, and has the jobs modules, start-init and
// sync-tree.
constexpr uint32_t kFirstVersionWithSecrets = 3;
constexpr uint32_t kFirstVersionWithModules = 3;
constexpr uint32_t kFirstVersionWithInit = 3;
constexpr uint32_t kFirstVersionWithSync = 3;
// Where the agent listens, under a VMM that has vsock instead of a serial port.
constexpr uint32_t kVsockPort = 52;

enum class FrameType : uint32_t {
  // Frames about the link itself. The channel field numbers the request, and the answer repeats that number.
  kHello = 1,
  kFreeze = 2,
  kPing = 3,
  kAnswer = 4,
  // From a client.
  kRun = 16,
  kAttach = 17,
  kSignal = 18,
  kList = 19,
  kStdin = 20,
  kStdinEnd = 21,
  kResize = 22,
  kOutputTaken = 23,
  kCloseOutput = 24,
  kClose = 25,
  kEcho = 26,  // the agent sends it back unchanged
  kFeed = 27,
  // To a client.
  kStarted = 48,
  kStdout = 49,
  kStderr = 50,
  kStdinTaken = 51,
  kExit = 52,
  kFailure = 53,
  kListed = 54,
  kDone = 55,
};

// One client's conversation, among the many on a link.
using ChannelId = uint32_t;

// A payload has room for the longest command line that Linux runs.
constexpr size_t kMaxPayloadBytes = 4 * kMiB;
constexpr size_t kMaxDataBytes = 64 * kKiB;
// How much a sender may have sent that the receiver has not yet passed on: this is the back-pressure.
constexpr uint64_t kWindowBytes = 512 * kKiB;

struct Frame {
  FrameType type;
  ChannelId channel = 0;
  std::string_view payload;
};

// Buffers frames for a descriptor that does not block.
class FrameWriter {
 public:
  void add(const Frame& frame);
  void add_all(FrameWriter& other);
  // Writes as much as `fd` takes without blocking. Returns false if the other end has gone.
  bool write_to(int fd);
  [[nodiscard]] size_t pending_bytes() const { return bytes_.size() - written_; }

 private:
  std::string bytes_;
  size_t written_ = 0;
};

// Overwrites a string's bytes with zeros, in a way that the compiler cannot leave out.
void wipe(std::string& text);

class FrameReader {
 public:
  // Reads the bytes that are available. Returns false at end of file.
  bool read_from(int fd);
  // Returns the next complete frame, if any. Its payload is valid until the next read. An oversized frame is
  // kDamaged.
  std::optional<Frame> next();
  // Overwrites the frames that `next` has returned, since one of them held a secret.
  void wipe_taken();

 private:
  std::string bytes_;
  size_t taken_ = 0;
};

// Every payload except the data of stdin, stdout and stderr is a list of tagged fields. A tag may repeat.
class Fields {
 public:
  Fields() = default;
  Fields(const Fields&) = default;
  Fields(Fields&&) = default;
  Fields& operator=(const Fields&) = default;
  Fields& operator=(Fields&&) = default;
  // Wipes the values, since some are secrets.
  ~Fields();

  // A malformed payload is kDamaged.
  static Fields decode(std::string_view payload);
  [[nodiscard]] std::string encode() const;

  Fields& add(uint32_t tag, std::string_view text);
  Fields& add(uint32_t tag, uint64_t number);
  Fields& add(uint32_t tag, const std::vector<std::string>& texts);

  // An absent field is empty, or 0.
  [[nodiscard]] std::string text(uint32_t tag) const;
  [[nodiscard]] uint64_t number(uint32_t tag) const;
  [[nodiscard]] std::vector<std::string> texts(uint32_t tag) const;

 private:
  std::vector<std::pair<uint32_t, std::string>> fields_;
};

}  // namespace aenv::agent
