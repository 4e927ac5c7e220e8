#include "vm/ops/forward.h"

#include <thread>

#include "base/socket.h"
#include "base/text.h"
#include "net/tcp.h"
#include "vm/ops/lifecycle.h"

namespace aenv::vm {
namespace {

constexpr Milliseconds kForwardPollInterval{250};
constexpr std::chrono::seconds kDrainTimeout{5};

void serve_client(const store::Store& store, const VmId& id, uint16_t port, int client, Progress& log) try {
  net::tune_for_relay(client);
  connect_to_port(store, id, port, client, client);
  net::shutdown_and_drain(client, Deadline::after(kDrainTimeout));
} catch (const Error& error) {
  net::reset_on_close(client);
  if (error.code() != ErrorCode::kDisconnected) log.warn(error.what());
}

}  // namespace

void connect_to_port(const store::Store& store, const VmId& id, uint16_t port, int input, int output) {
  std::string complaint;
  const agent::Run run{.argv = {"connect", std::to_string(port)}, .has_stdin = true, .builtin = true};
  const agent::Outcome outcome = agent::Session(connector_for(store, id), run,
                                                {.input = input, .output = output, .kept_errors = &complaint})
                                     .finish();
  if (!outcome.exit || outcome.exit->status != 0) {
    fail(ErrorCode::kFailed, "in the guest: {}",
         complaint.empty() ? fmt::format("the connection to port {} was ended", port)
                           : last_lines(complaint, 1));
  }
}

void serve_forwards(const store::Store& store, const VmId& id, const std::vector<PortForward>& forwards,
                    Progress& log) {
  raise_descriptor_limit();
  std::vector<pollfd> fds;
  for (const PortForward& forward : forwards) fds.push_back({forward.listener.get(), POLLIN, 0});
  while (path_exists(VmFolder(store, id).path())) {
    if (!poll_until(fds, Deadline::after(kForwardPollInterval))) continue;
    for (const PortForward& forward : forwards) {
      try {
        if (UniqueFd client = accept_client(forward.listener.get())) {
          std::thread([store, id, port = forward.guest_port, client = std::move(client), &log] {
            serve_client(store, id, port, client.get(), log);
          }).detach();
        }
      } catch (const std::exception& error) {
        // Descriptors or threads have run out. Wait a little, since a client that leaves will free some.
        log.warn(error.what());
        std::this_thread::sleep_for(kForwardPollInterval);
      }
    }
  }
}

}  // namespace aenv::vm
