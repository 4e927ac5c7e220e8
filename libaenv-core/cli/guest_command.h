#pragma once

#include "cli/command.h"
#include "guest/protocol/messages.h"
#include "vm/ops/copy.h"

// Running a command in a guest on our own standard streams.
namespace aenv::cli {

// The first gives -e, -w and -u. The second adds -i, -t and --timeout.
std::vector<Option> environment_options();
std::vector<Option> exec_options();

// What those options ask for. The caller fills in `argv`.
agent::Run parse_run(const Args& args);

// Fills in what `run` leaves to the image. Returns the command's exit status, or prints its ID if it is
// detached. Signals go to the command; with a grace, we then wait no longer than that for it to end.
int run_in_guest(const vm::Guest& guest, agent::Run run,
                 std::optional<Milliseconds> signal_grace = std::nullopt);

// The image's Entrypoint and Cmd.
std::vector<std::string> default_command(const store::CommandDefaults& defaults);

int exit_status_of(const agent::Exit& exit);

}  // namespace aenv::cli
