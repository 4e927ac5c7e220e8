#pragma once

// guest/ is the agent that runs as the first process of every guest, and the means to talk to it. protocol/
// is the wire format and the host's end of it. init/ is the agent itself: it boots the guest, runs commands,
// and has built-in jobs for files, copies and builds. archive/ unpacks untrusted tar archives, in a guest or
// on the host.
//
// This file has the protocol's messages. A snapshot holds the agent that it was made with, so a tag or a
// number here is never changed or reused.

#include <string>
#include <type_traits>
#include <vector>

#include "guest/protocol/frame.h"

// Each struct is the payload of a frame, and lists its fields with their tags in `visit`.
namespace aenv::agent {

// Numbers a command within a guest, from 1. A clone carries on its parent's count.
enum class CommandId : uint64_t {};

// Why the host sends a Hello.
enum class HelloReason : uint64_t {
  kCarryOn = 0,  // the same VM and clients, after a freeze; also just to correct the clock
  kResumed = 1,  // the same VM, whose clients will attach again
  kNewVm = 2,    // a first boot or a clone: commands in progress carry on detached
};

enum class Connectivity : uint64_t { kAsBefore = 0, kOffline = 1, kOnline = 2 };

// The host's first message after a boot, a restore or a freeze. It ends the freeze. The guest runs nothing
// new until it has done all that this asks.
struct Hello {
  HelloReason reason = HelloReason::kCarryOn;
  uint64_t time_ns = 0;  // since the epoch
  std::string entropy;
  std::string hostname;
  std::string vm_id;
  std::string metadata;
  Connectivity network = Connectivity::kAsBefore;
  std::string hosts;  // lines for /etc/hosts, which come with a hostname and replace those of the last Hello

  void visit(auto&& field) {
    field(1, reason), field(2, time_ns), field(3, entropy), field(4, hostname), field(5, vm_id);
    field(6, metadata), field(7, network), field(16, hosts);
  }
};

struct Answer {
  uint32_t protocol = kProtocolVersion;
  std::string error;

  void visit(auto&& field) { field(1, protocol), field(2, error); }
};

struct WindowSize {
  uint16_t rows = 0;
  uint16_t columns = 0;

  void visit(auto&& field) { field(1, rows), field(2, columns); }
};

struct Run {
  std::vector<std::string> argv;  // if empty, the user's shell is run
  std::vector<std::string> env;   // a later entry overrides an earlier one
  std::string working_dir;
  bool make_working_dir = false;
  std::string user;  // NAME or UID, with an optional ":GROUP"
  bool has_stdin = false;
  bool has_terminal = false;
  WindowSize window;
  bool detached = false;
  uint64_t timeout_ms = 0;
  bool builtin = false;  // argv names a job of the agent's own
  // When its client goes away, the command becomes detached with its input still open, instead of being
  // killed.
  bool outlives_client = false;
  // As for a login: USER and LOGNAME are set, the working directory is taken from the user's home, and
  // /bin/sh stands in for a missing /bin/bash.
  bool login = false;
  std::string note;  // any text of the client's, which comes back in Listed
  // Each is "ID=VALUE", and becomes the file /run/secrets/ID, which only this command and its children see.
  std::vector<std::string> secrets;

  void visit(auto&& field) {
    field(1, argv), field(2, env), field(3, working_dir), field(4, make_working_dir), field(5, user);
    field(6, has_stdin), field(7, has_terminal), field(8, window.rows), field(9, window.columns);
    field(10, detached), field(11, timeout_ms), field(12, builtin), field(13, outlives_client),
        field(14, login), field(15, note), field(16, secrets);
  }
};

enum class AttachMode : uint64_t {
  kOwn = 0,     // take a command back after the VM was paused
  kLog = 1,     // the output so far, then kDone
  kFollow = 2,  // all the output, then kExit
  kWait = 3,    // only kExit
  kDrain = 4,   // the output since the last such request, then kDone
};

struct Attach {
  CommandId command{};
  AttachMode mode = AttachMode::kOwn;
  uint64_t output_offset = 0;  // counts the bytes of stdout and stderr together
  uint64_t output_taken = 0;   // as in Taken

  void visit(auto&& field) {
    field(1, command), field(2, mode), field(3, output_offset), field(4, output_taken);
  }
};

// Sends a signal to a command's process group. If `command` is set, the answer is kDone. Otherwise the signal
// is for the command that this channel ran or attached to, and has no answer.
struct Signal {
  CommandId command{};
  uint32_t number = 0;

  void visit(auto&& field) { field(1, command), field(2, number); }
};

// Input, a window size or a signal for the running command with that PID. Any client may send it. The parts
// take effect in the order of the members, and kDone comes once there is room for more input.
struct Feed {
  uint32_t pid = 0;
  std::string input;
  bool ends_input = false;
  WindowSize window;  // ignored if it has no rows
  uint32_t signal = 0;

  void visit(auto&& field) {
    field(1, pid), field(2, input), field(3, ends_input), field(4, window.rows), field(5, window.columns);
    field(6, signal);
  }
};

// For kOutputTaken and kStdinTaken: how many bytes of the stream have been passed on, from its start.
struct Taken {
  uint64_t offset = 0;

  void visit(auto&& field) { field(1, offset); }
};

// Tells the agent that the reader of one stream has gone, so the command's next write to it gets SIGPIPE.
struct CloseOutput {
  FrameType stream = FrameType::kStdout;

  void visit(auto&& field) { field(1, stream); }
};

// The answer to kRun and kAttach. It is sent again, with a new output_offset, if output that a reader has not
// yet had is dropped from the log.
struct Started {
  CommandId command{};
  uint32_t pid = 0;
  uint64_t output_offset = 0;  // where the output that follows begins
  uint64_t stdin_offset = 0;   // how much input has arrived

  void visit(auto&& field) {
    field(1, command), field(2, pid), field(3, output_offset), field(4, stdin_offset);
  }
};

struct Exit {
  uint32_t status = 0;  // as a shell gives it
  bool timed_out = false;
  uint32_t signal = 0;  // the signal that killed the command, or 0

  void visit(auto&& field) { field(1, status), field(2, timed_out), field(3, signal); }
};

enum class FailureKind : uint64_t {
  kOther = 0,
  kNoSuchCommand = 1,
  kCannotExecute = 2,
  kProgramNotFound = 3,
  kNoSuchUser = 4,
  kNoWorkingDirectory = 5,
  kTakesNoInput = 6,
};

struct Failure {
  FailureKind kind = FailureKind::kOther;
  std::string message;

  void visit(auto&& field) { field(1, kind), field(2, message); }
};

// The answer to kList is one of these for each command, and then kDone.
struct Listed {
  CommandId command{};
  uint32_t pid = 0;
  std::vector<std::string> argv;
  bool detached = false;
  bool exited = false;
  Exit exit;
  bool builtin = false;
  bool has_terminal = false;
  std::string note;

  void visit(auto&& field) {
    field(1, command), field(2, pid), field(3, argv), field(4, detached), field(5, exited);
    field(6, exit.status), field(7, exit.timed_out), field(8, builtin), field(9, has_terminal),
        field(10, note);
  }
};

template <typename Message>
std::string encode(Message message) {
  Fields fields;
  message.visit([&]<typename T>(uint32_t tag, const T& value) {
    if constexpr (std::is_class_v<T>) {
      fields.add(tag, value);
    } else {
      fields.add(tag, static_cast<uint64_t>(value));
    }
  });
  return fields.encode();
}

template <typename Message>
Message decode(std::string_view payload) {
  const Fields fields = Fields::decode(payload);
  Message message;
  message.visit([&]<typename T>(uint32_t tag, T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      value = fields.text(tag);
    } else if constexpr (std::is_class_v<T>) {
      value = fields.texts(tag);
    } else {
      value = static_cast<T>(fields.number(tag));
    }
  });
  return message;
}

}  // namespace aenv::agent
