#include "vm/ops/forward.h"

#include <csignal>
#include <cstdlib>

#include "base/text.h"
#include "cli/output.h"
#include "cli/vm_options.h"
#include "net/layout.h"
#include "net/tcp.h"
#include "subcommands.h"

namespace aenv::net_command {
namespace {

// --detach runs this program again in the background. This variable tells the new process that it has
// inherited its listening sockets, as descriptors 3 and up.
constexpr const char* kDetachedVariable = "AENV_FORWARD_DETACHED";

struct Mapping {
  net::Endpoint host{net::layout::kLoopback};
  uint16_t guest_port = 0;
};

// Parses "[[ADDRESS:]HOST_PORT:]GUEST_PORT".
Mapping parse_mapping(std::string_view text) {
  const auto take_last = [&] {
    const size_t colon = text.rfind(':');
    const std::string_view field = text.substr(colon + 1);
    text = text.substr(0, colon == std::string_view::npos ? 0 : colon);
    return field;
  };
  Mapping mapping{.guest_port = net::parse_port(take_last())};
  if (const std::string_view port = take_last(); !port.empty() && port != "0")
    mapping.host.port = net::parse_port(port);
  if (text.empty() || to_lower(text) == "localhost") return mapping;
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const auto address = net::Address::parse(bracketed ? text.substr(1, text.size() - 2) : text);
  if (!address) fail(ErrorCode::kUsage, "'{}' is not an IP address", text);
  mapping.host.address = *address;
  return mapping;
}

class Log final : public Progress {
 public:
  void warn(std::string_view message) override { cli::print_message(message); }
};

void detach(const store::Store& store, const vm::VmId& id, const std::vector<vm::PortForward>& forwards) {
  SpawnOptions options{.program = companion("aenv-net"),
                       .arguments = {"forward", "--state-dir", store.root(), id.text()},
                       .environment = {std::string(kDetachedVariable) + "=1"},
                       .fds = {-1, -1, -1}};
  for (const vm::PortForward& forward : forwards) {
    options.arguments.push_back(std::to_string(forward.guest_port));
    options.fds.push_back(forward.listener.get());
  }
  spawn_detached(options);
}

int forward(const cli::Args& args) {
  std::vector<Mapping> mappings;
  for (const std::string& word : args.values("PORTS")) mappings.push_back(parse_mapping(word));
  if (args.flag("stdio") && (args.flag("detach") || mappings.size() > 1 || mappings[0].host.port != 0))
    fail(ErrorCode::kUsage, "--stdio takes one port of the guest's, and no --detach");
  const vm::VmRecord vm = load_vm(args.store(), cli::vm_of(args));
  if (vm.state == vm::VmState::kFailed || vm.state == vm::VmState::kLost) throw not_running(vm);
  std::signal(SIGPIPE, SIG_IGN);
  if (args.flag("stdio")) {
    connect_to_port(args.store(), vm.id, mappings[0].guest_port, STDIN_FILENO, STDOUT_FILENO);
    return 0;
  }

  const bool inherited = std::getenv(kDetachedVariable) != nullptr;
  ::unsetenv(kDetachedVariable);
  std::vector<vm::PortForward> forwards;
  for (const Mapping& mapping : mappings) {
    const int next_fd = STDERR_FILENO + 1 + static_cast<int>(forwards.size());
    forwards.push_back({inherited ? UniqueFd(next_fd) : net::listen_tcp(mapping.host), mapping.guest_port});
  }
  for (const vm::PortForward& entry : forwards)
    cli::print_line(net::local_endpoint(entry.listener.get()).text());
  cli::flush_output();
  if (args.flag("detach")) {
    detach(args.store(), vm.id, forwards);
    return 0;
  }
  // The threads that serve connections run until the process ends. So the log is never freed, and _exit keeps
  // the destructors of other static objects from running.
  static Log& log = *new Log;
  serve_forwards(args.store(), vm.id, forwards, log);
  ::_exit(0);
}

}  // namespace

cli::Command forward_command() {
  return {.name = "forward",
          .summary = "Listen on the host, print where, and pass connections to a guest's TCP ports",
          .example = "aenv-net forward \"$vm\" 8080:80\ncurl \"http://$(aenv-net forward -d \"$vm\" 80)/\"",
          .operands = {cli::vm_operand(),
                       {"PORTS", "[[ADDRESS:]HOST_PORT:]GUEST_PORT; by default a free port of 127.0.0.1",
                        cli::Arity::kOneOrMore}},
          .options = {{"-d,--detach", "", "go on in the background until the VM is removed"},
                      {"--stdio", "", "make one connection, on stdin and stdout"}},
          .run = forward};
}

}  // namespace aenv::net_command
