#include "base/text.h"
#include "cli/completion.h"
#include "cli/copy_options.h"
#include "cli/guest_command.h"
#include "cli/outage_notice.h"
#include "cli/progress.h"
#include "cli/remote.h"
#include "cli/secret_options.h"
#include "cli/vm_options.h"
#include "image/oci/source.h"
#include "service/give_secrets.h"
#include "service/local_service.h"
#include "subcommands.h"

namespace aenv::top {
namespace {

// How long the guest's command gets to clean up after a signal, before its VM is removed anyway.
constexpr std::chrono::seconds kSignalGrace{10};

// Whether `word` names a local OCI layout. A layout is pulled again on every run, because it may have changed
// and checking it is cheap.
bool is_local_source(std::string_view word) {
  const auto transport = image::find_transport(word);
  return transport && transport->is_layout();
}

// Pulls by running aenv-pull. Linking the libraries that pulling needs would slow every start of `aenv`.
store::RecordId pull_in_child(service::LocalService& service, store::Workspace& /*workspace*/,
                              const service::PullRequest& request, Progress& /*progress*/) {
  std::vector<std::string> words{"--state-dir", service.store().root()};
  if (request.plain_http) words.emplace_back("--plain-http");
  words.insert(words.end(), {"--", request.source});
  Pipe output = make_pipe();
  Child child({.program = companion("aenv-pull"),
               .arguments = words,
               .fds = {-1, output.write_end.get(), STDERR_FILENO},
               .die_with_parent = true});
  output.write_end.reset();
  const std::string id(trim(read_to_end(output.read_end.get(), "the output of aenv-pull", kMiB)));
  if (child.wait() != 0) throw Error(ErrorCode::kFailed, "");
  return Digest::parse("sha256:" + id);
}

store::Entry find_or_pull(const cli::Args& args) {
  service::VmService& service = args.service();
  const std::string word = args.operand("REF|SOURCE");
  if (word.find_first_of(":/") == std::string::npos || service.look_up(word, service::Lookup::kName))
    return service.resolve(word);
  if (args.is_remote()) cli::refuse_registry_options(args);
  const service::PullRequest request{.source = word,
                                     .refresh = args.flag("pull") || is_local_source(word),
                                     .plain_http = args.flag("plain-http")};
  cli::TerminalProgress progress;
  return service.resolve(service.pull(request, progress).hex());
}

int run(const cli::Args& args) {
  const service::StartRequest start{.spec = cli::parse_start_options(args),
                                    .copies = cli::parse_copies(args)};
  agent::Run request = cli::parse_run(args);
  const Secrets secrets = cli::parse_secrets(args);
  service::VmService& service = args.service();
  const store::Entry entry = find_or_pull(args);
  store::CommandDefaults defaults = entry.record.defaults;
  if (const auto program = args.value("entrypoint")) {
    defaults.entrypoint.assign(program->empty() ? 0 : 1, *program);
    defaults.cmd.clear();
  }
  if (!args.command().empty()) defaults.cmd = args.command();
  request.argv = cli::default_command(defaults);

  const auto vms = [&] {
    cli::TerminalProgress progress;
    return service.start(entry, start, progress);
  }();
  const cli::OutageNotice notice(args, vms->ids().front());
  service::give_secrets(service, vms->ids().front(), request, secrets);
  const int status = cli::run_in_guest(service.reach(vms->ids().front()), request, kSignalGrace);
  // What the command wrote to its volumes is committed when the VM is removed. So the VM is removed here, and
  // not by the destructor, which would hide a failure.
  cli::TerminalProgress progress;
  vms->remove(progress);
  return status;
}

}  // namespace

const service::Engines kRunEngines{.pull = pull_in_child};

cli::Command run_command() {
  return {
      .name = "run",
      .summary = "Run one command in a new VM, pulling its image if need be, and then remove the VM",
      .example = "aenv run docker://python:3.12 -- python3 -c 'print(6 * 7)'",
      .operands = {{"REF|SOURCE", "an image or snapshot; or, with a ':' or '/', a source to pull",
                    cli::Arity::kOne, cli::complete_refs()}},
      .options =
          cli::exec_options() + cli::secret_options() + cli::start_options() + cli::copy_options() +
          std::vector<cli::Option>{{"--entrypoint", "PROGRAM", "instead of the image's; empty for none"},
                                   {"--pull", "", "ask the registry even if the source was pulled before"},
                                   {"--plain-http", "", "reach the registry without TLS"}},
      .takes_command = true,
      .returns_guest_status = true,
      .run = run};
}

}  // namespace aenv::top
