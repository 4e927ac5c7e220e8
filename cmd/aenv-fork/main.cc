#include <algorithm>

#include "base/units.h"
#include "cli/copy_options.h"
#include "cli/trace.h"
#include "cli/vm_options.h"
#include "matrix.h"

namespace {

using namespace aenv;

constexpr uint64_t kMaxChildren = 10'000;

// --repeat by itself runs a matrix of one cell.
bool is_matrix_option(std::string_view name) { return name == "--matrix" || name == "--repeat"; }

// Looks for --matrix before the command line is parsed. With --matrix, even a usage error must exit with
// kOwnFailure, so that it cannot be mistaken for a failed cell.
bool asks_for_matrix(std::span<char*> words) {
  const auto end = std::find(words.begin(), words.end(), std::string_view("--"));
  return std::any_of(words.begin(), end,
                     [](std::string_view word) { return is_matrix_option(word.substr(0, word.find('='))); });
}

int fork_vms(const cli::Args& args) {
  if (args.flag("matrix") || args.flag("repeat")) {
    if (args.flag("trace")) fail(ErrorCode::kUsage, "--trace does not go with --matrix");
    return forks::run_matrix(args);
  }
  for (const cli::Option& option : forks::matrix_options()) {
    const std::string key = option.names.substr(option.names.find("--") + 2);
    if (args.flag(key)) fail(ErrorCode::kUsage, "--{} needs --matrix", key);
  }
  if (!args.command().empty()) fail(ErrorCode::kUsage, "a command needs --matrix; or use `aenv run`");
  const cli::Trace trace(args);
  service::StartRequest request{.spec = cli::parse_start_options(args), .copies = cli::parse_copies(args)};
  if (const auto count = args.option("count")) {
    request.count = static_cast<uint32_t>(
        count->as([](std::string_view text) { return parse_count(text, 1, kMaxChildren); }));
  }
  return cli::start_and_print(args, args.service().resolve_source(args.operand("VM|REF")), request);
}

}  // namespace

int main(int argc, char** argv) {
  const cli::Command command{
      .name = "aenv-fork",
      .summary =
          "Start clones of a VM or a snapshot, and print their IDs; or run a command in a matrix of them",
      .example =
          "clones=$(aenv-fork -n 8 ready)\n"
          "echo \"$clones\" | xargs -P8 -I{} aenv-vm exec {} -- /work/test.sh\n"
          "aenv-vm rm $clones\n"
          "echo 'python: [3.10, 3.12]' >matrix.yaml\n"
          "aenv-fork ready --matrix matrix.yaml --junit report.xml -- /work/test.sh",
      .operands = {{"VM|REF", "a running or paused VM, a snapshot or an image", cli::Arity::kOne,
                    cli::complete_vms_and_refs()}},
      .options = std::vector<cli::Option>{{"-n,--count", "N",
                                           "how many (default 1); their names get -1, -2 and so on"},
                                          cli::kTraceOption} +
                 cli::start_options() + cli::copy_options() + forks::matrix_options(),
      .takes_command = true,
      .returns_guest_status = asks_for_matrix({argv, static_cast<size_t>(argc)}),
      .follows_server = true,
      .run = fork_vms};
  return cli::run(command, argc, argv);
}
