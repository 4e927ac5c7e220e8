#pragma once

#include "cli/command.h"
#include "guest/protocol/messages.h"
#include "vm/ops/copy.h"

// Runs a command in a guest, connected to this process's stdin, stdout and stderr.
namespace aenv::cli {

// environment_options returns -e, -w and -u. exec_options returns those and also -i, -t and --timeout.
std::vector<Option> environment_options();
std::vector<Option> exec_options();

// Builds a request from the options of exec_options. The caller fills in `argv`.
agent::Run parse_run(const Args& args);

// Runs a command in the guest, with the image's environment, user and working directory as defaults, and
// returns its exit status. For a detached command, it prints the command's ID and returns 0. Signals that we
// receive are forwarded to the command. After one, we wait at most `signal_grace`, if given, for it to end.
int run_in_guest(const vm::Guest& guest, agent::Run run,
                 std::optional<Milliseconds> signal_grace = std::nullopt);

// Returns the image's Entrypoint followed by its Cmd. Throws kUsage if both are empty.
std::vector<std::string> default_command(const store::CommandDefaults& defaults);

int exit_status_of(const agent::Exit& exit);

}  // namespace aenv::cli
