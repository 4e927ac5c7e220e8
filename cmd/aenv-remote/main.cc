// The helper process that owns a command's connections to a server. Its stdin is a socket to that command.

#include <csignal>

#include "client/relay.h"

int main() {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    aenv::client::serve_relay(STDIN_FILENO);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "aenv-remote: %s; only aenv's own commands run this\n", error.what());
    return 1;
  }
}
