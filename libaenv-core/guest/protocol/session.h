#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <variant>

#include "base/error.h"
#include "base/fd.h"
#include "base/progress.h"
#include "guest/protocol/messages.h"

// A client's side of a channel.
namespace aenv::agent {

// Returns a connection to the VM's link, or an empty descriptor while the VM is paused. Throws if the VM will
// never answer.
using Connector = std::function<UniqueFd()>;
// A connector for one connection that is already open.
Connector once(UniqueFd connection);

// Whether the guest has refused a command because its program is missing or cannot be run.
inline bool is_bad_program(const Error& error) {
  return error.code() == ErrorCode::kProgramNotFound || error.code() == ErrorCode::kCannotExecute;
}

// Borrowed descriptors, which may block. -1 means no input, or output that is thrown away.
struct Streams {
  int input = -1;
  int output = -1;
  int errors = -1;
  // A signalfd. SIGWINCH passes on the size of `terminal`; other signals go to the command.
  int signals = -1;
  int terminal = -1;
  // How long to wait for a command to end after it was signalled. Without it, we wait for as long as the
  // guest answers.
  std::optional<Milliseconds> signal_grace;
  // If set, the start of stderr is also copied to this string, which must be empty at first.
  std::string* kept_errors = nullptr;
  // This is advanced by each byte of input and output.
  Progress* progress = &no_progress();
};

struct Outcome {
  CommandId command{};
  std::optional<Exit> exit;    // empty if the request does not wait for the exit
  uint64_t skipped_bytes = 0;  // output that the guest no longer had
};

// One command, from the request until its last output is written. A session survives a pause of the VM, with
// nothing lost or repeated in any stream.
class Session {
 public:
  Session(Connector connector, std::variant<Run, Attach> request, Streams streams);

  // A passed deadline counts as the command timing out.
  Outcome finish(Deadline deadline = Deadline::never());

 private:
  struct Output {
    FrameType stream;
    std::string bytes;
  };

  void give_up(Exit exit);
  void reconnect();
  void step(Deadline deadline);
  void send(FrameType type, std::string_view payload = {});
  void receive(const Frame& frame);
  void on_started(const Started& started);
  void send_input(std::string_view bytes);
  void read_input();
  void read_signal();
  void write_output();
  int& fd_for(FrameType stream) { return stream == FrameType::kStdout ? streams_.output : streams_.errors; }
  [[nodiscard]] bool owns_command() const { return std::holds_alternative<Run>(request_); }

  Connector connector_;
  std::variant<Run, Attach> request_;
  Streams streams_;
  UniqueFd socket_;
  FrameReader reader_;
  FrameWriter writer_;
  int fruitless_connections_ = 0;
  bool attached_ = false;
  bool done_ = false;
  Outcome outcome_;
  std::exception_ptr lost_;
  Deadline echo_due_ = Deadline::never();
  Deadline end_due_ = Deadline::never();
  uint32_t last_signal_ = 0;

  std::deque<Output> output_;
  size_t front_written_ = 0;
  uint64_t output_received_ = 0;
  uint64_t output_written_ = 0;
  uint64_t output_reported_ = 0;

  std::string input_;  // sent, and kept until the command has taken it
  uint64_t input_taken_ = 0;
  bool input_ended_ = false;
};

// Runs a command with no input, and fails with what it printed unless it succeeds.
void run_quietly(Connector connector, const Run& run, Deadline deadline);

void send_signal(UniqueFd connection, const Signal& signal, Deadline deadline);
std::vector<Listed> list_commands(UniqueFd connection, Deadline deadline);

}  // namespace aenv::agent
