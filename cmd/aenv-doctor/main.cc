// Implements `aenv doctor`. It is a separate program so that `aenv run` need not load libext2fs.

#include "base/distribution.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "client/login.h"
#include "vm/doctor/doctor.h"

namespace aenv {
namespace {

std::vector<vm::Finding> examine(const cli::Args& args) {
  // The doctor examines this host, whatever server is chosen.
  if (args.is_remote())
    cli::print_warning(fmt::format("this is about this host, but {} has chosen a server for the commands",
                                   client::who_chose_server()));
  const store::Store store = args.is_remote() ? store::Store::open(store::Store::locate({})) : args.store();
  cli::TerminalProgress progress;
  return vm::examine_host(store, store::Settings::load(store), progress);
}

int doctor(const cli::Args& args) {
  if (args.flag("apparmor-profile")) {
    cli::print(apparmor_profile());
    return 0;
  }
  cli::JsonListing listing;
  std::vector<std::string> missing;
  for (const vm::Finding& finding : examine(args)) {
    if (finding.grade == vm::Grade::kMissing) missing.push_back(finding.part);
    if (args.flag("json")) {
      listing.add({{"part", finding.part},
                   {"grade", to_string(finding.grade)},
                   {"choice", finding.choice},
                   {"advice", finding.advice}});
      continue;
    }
    cli::print_line(
        fmt::format("{:9}{:16}{}", to_string(finding.grade), finding.part, printable(finding.choice)));
    if (!finding.advice.empty()) cli::print_line(fmt::format("{:25}{}", "", printable(finding.advice)));
  }
  if (args.flag("json")) listing.finish();
  if (!missing.empty())
    fail(ErrorCode::kFailed, "this host cannot start VMs yet: see {}", join(missing, " and "));
  return 0;
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  const aenv::cli::Command command{
      .name = "aenv doctor",
      .summary = "Try a guest on this host, and say what it uses and how to get better",
      .example = "aenv doctor",
      .options = {aenv::cli::kJsonOption,
                  {"--apparmor-profile", "", "only print the AppArmor profile that Ubuntu 24.04 needs"}},
      .run = aenv::doctor};
  return aenv::cli::run(command, argc, argv);
}
