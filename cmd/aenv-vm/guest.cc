#include <csignal>

#include "base/json.h"
#include "base/signal_name.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/copy_options.h"
#include "cli/guest_command.h"
#include "cli/outage_notice.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/secret_options.h"
#include "cli/vm_options.h"
#include "service/give_secrets.h"
#include "subcommands.h"

namespace aenv::vm_command {
namespace {

constexpr std::chrono::seconds kAnswerTimeout{60};

agent::CommandId command_of(const cli::Args& args) {
  return agent::CommandId{with_context("ID", [&] { return parse_count(args.operand("ID"), 1, UINT32_MAX); })};
}

agent::Connector connector_of(const cli::Args& args) {
  return args.service().connector_for(cli::vm_of(args));
}

uint32_t parse_signal(std::string_view text) {
  const std::string name = bare_signal_name(text);
  if (const auto number = signal_named(name)) return static_cast<uint32_t>(*number);
  for (uint32_t number = 1; number < NSIG; ++number) {
    if (name == std::to_string(number)) return number;
  }
  fail(ErrorCode::kUsage, "'{}' is not a signal; write TERM, KILL or a number", text);
}

int exec(const cli::Args& args) {
  agent::Run run = cli::parse_run(args);
  run.detached = args.flag("detach");
  if (run.detached && run.has_stdin)
    fail(ErrorCode::kUsage, "a detached command has no input; leave out -i or -d");
  const Secrets secrets = cli::parse_secrets(args);
  const vm::Guest guest = args.service().reach(cli::vm_of(args));
  run.argv = args.command().empty() ? cli::default_command(guest.defaults) : args.command();
  const cli::OutageNotice notice(args, guest.id);
  service::give_secrets(args.service(), guest.id, run, secrets);
  return cli::run_in_guest(guest, run);
}

int shell(const cli::Args& args) {
  agent::Run run = cli::parse_run(args);
  run.has_stdin = true;
  run.has_terminal = ::isatty(STDIN_FILENO) != 0;
  const Secrets secrets = cli::parse_secrets(args);
  const vm::Guest guest = args.service().reach(cli::vm_of(args));
  const cli::OutageNotice notice(args, guest.id);
  service::give_secrets(args.service(), guest.id, run, secrets);
  return cli::run_in_guest(guest, run);
}

int list(const cli::Args& args) {
  const auto commands = agent::list_commands(connector_of(args)(), Deadline::after(kAnswerTimeout));
  cli::JsonListing listing;
  cli::Table table({"ID", "PID", "STATE", "COMMAND"});
  for (const agent::Listed& command : commands) {
    const auto id = static_cast<uint64_t>(command.command);
    const int status = cli::exit_status_of(command.exit);
    if (args.flag("json")) {
      listing.add({{"id", id},
                   {"pid", command.pid},
                   {"command", command.argv},
                   {"detached", command.detached},
                   {"status", command.exited ? Json(status) : Json()}});
    } else if (args.flag("quiet")) {
      cli::print_line(std::to_string(id));
    }
    table.add({std::to_string(id), std::to_string(command.pid),
               command.exited     ? fmt::format("exited {}", status)
               : command.detached ? "detached"
                                  : "attached",
               join(command.argv, " ")});
  }
  if (args.flag("json")) {
    listing.finish();
  } else if (!args.flag("quiet")) {
    table.print();
  }
  return 0;
}

int wait(const cli::Args& args) {
  const auto timeout = args.option("timeout");
  const Deadline deadline = timeout ? Deadline::after(timeout->as(parse_duration)) : Deadline::never();
  const agent::Attach attach{command_of(args), agent::AttachMode::kWait};
  agent::Session session(connector_of(args), attach, {});
  return cli::exit_status_of(session.finish(deadline).exit.value());
}

int kill(const cli::Args& args) {
  const auto signal = args.option("signal");
  const agent::Signal request{command_of(args), signal ? signal->as(parse_signal) : SIGTERM};
  agent::send_signal(connector_of(args)(), request, Deadline::after(kAnswerTimeout));
  return 0;
}

int console(const cli::Args& args) {
  if (args.flag("follow")) fail(ErrorCode::kUsage, "--follow needs the ID of a command");
  const std::string log = args.service().read_console(cli::vm_of(args));
  auto lines = split(log, '\n');
  if (lines.back().empty()) lines.pop_back();
  for (const std::string_view line : lines) cli::print_line(printable(line));
  return 0;
}

int logs(const cli::Args& args) {
  if (!args.flag("ID")) return console(args);
  const agent::Attach attach{command_of(args),
                             args.flag("follow") ? agent::AttachMode::kFollow : agent::AttachMode::kLog};
  agent::Session session(connector_of(args), attach, {.output = STDOUT_FILENO, .errors = STDERR_FILENO});
  if (const uint64_t skipped = session.finish().skipped_bytes) {
    cli::print_message(fmt::format("warning: the guest no longer has {} bytes of earlier output", skipped));
  }
  return 0;
}

int copy(const cli::Args& args) {
  const cli::CopyEnds ends = cli::parse_copy_ends(args);
  const cli::OutageNotice notice(args, ends.vm());
  cli::TerminalProgress progress;
  vm::copy_tree(ends.source, ends.destination, args.value("user").value_or(""), progress, ends.reserve);
  return 0;
}

}  // namespace

std::vector<cli::Command> guest_commands() {
  const cli::Operand command{"ID", "a command, as `exec -d` or `ps` printed it"};
  const cli::Completion places = cli::complete_places();
  return {
      {.name = "exec",
       .summary = "Run a command in a VM, and exit with its status",
       .example = "aenv-vm exec \"$vm\" -w /work -e CI=1 --timeout 10m -- make test",
       .operands = {cli::vm_operand()},
       .options = cli::exec_options() + cli::secret_options() +
                  std::vector<cli::Option>{{"-d,--detach", "", "print the command's ID and return at once"}},
       .takes_command = true,
       .returns_guest_status = true,
       .run = exec},
      {.name = "shell",
       .summary = "Open a shell in a VM",
       .example = "aenv-vm shell \"$vm\"",
       .operands = {cli::vm_operand()},
       .options = cli::environment_options() + cli::secret_options(),
       .returns_guest_status = true,
       .run = shell},
      {.name = "cp",
       .summary = "Copy a file or a tree into or out of a VM",
       .example = "aenv-vm cp ./src \"$vm\":/work\naenv-vm cp \"$vm\":/work/out/. ./results",
       .operands = {{"SRC", "PATH or VM:PATH; DIR/. means what is in DIR", cli::Arity::kOne, places},
                    {"DST", "PATH or VM:PATH", cli::Arity::kOne, places}},
       .options = {{"-u,--user", "USER[:GROUP]",
                    "who owns the copies in the VM (default: the image's user)"}},
       .run = copy},
      {.name = "ps",
       .summary = "List the commands that were started in a VM",
       .example = "aenv-vm ps \"$vm\"",
       .operands = {cli::vm_operand()},
       .options = cli::kListingOptions,
       .run = list},
      {.name = "wait",
       .summary = "Wait for a detached command, and exit with its status",
       .example = "job=$(aenv-vm exec -d \"$vm\" -- make)\naenv-vm wait \"$vm\" \"$job\"",
       .operands = {cli::vm_operand(), command},
       .options = {{"--timeout", "DURATION", "stop waiting after this long, and exit 124"}},
       .returns_guest_status = true,
       .run = wait},
      {.name = "kill",
       .summary = "Send a signal to a command",
       .example = "aenv-vm kill \"$vm\" \"$job\" -s INT",
       .operands = {cli::vm_operand(), command},
       .options = {{"-s,--signal",
                    "SIGNAL",
                    "a name or a number (default TERM)",
                    {.words = {"HUP", "INT", "KILL", "TERM"}}}},
       .run = kill},
      {.name = "logs",
       .summary = "Print a VM's console, or the output of one of its commands",
       .example = "aenv-vm logs \"$vm\" \"$job\" --follow",
       .operands = {cli::vm_operand(), {command.name, command.help, cli::Arity::kOptional}},
       .options = {{"-f,--follow", "", "go on until the command exits"}},
       .run = logs},
  };
}

}  // namespace aenv::vm_command
