#include "cli/completion.h"
#include "cli/output.h"
#include "cli/records.h"
#include "housekeeping.h"
#include "storage/store/versions.h"

namespace aenv {
namespace {

int tag(const cli::Args& args) {
  const std::vector<std::string> names = args.values("NAME");
  for (const std::string& name : names) store::check_name(name);
  const store::RecordId id = store::resolve(args.store(), args.operand("REF")).id;
  for (const std::string& name : names) store::set_name(args.store(), name, id);
  return 0;
}

cli::Command tag_command() {
  return {.name = "tag",
          .summary = "Name an image or snapshot, moving the name if it is in use",
          .example = "aenv-store tag nightly stable",
          .operands = {{"REF", "a name, an ID or its first 4 or more digits", cli::Arity::kOne,
                        cli::complete_refs()},
                       {"NAME", "a further name for it", cli::Arity::kOneOrMore}},
          .run = tag};
}

int roll_back(const cli::Args& args) {
  cli::print_line(store::roll_back(args.store(), args.operand("NAME"), args.flag("dry-run")).hex());
  return 0;
}

cli::Command rollback_command() {
  return {.name = "rollback",
          .summary = "Move a name back to the version before its last build, and print that one's ID",
          .example = "aenv-store rollback nightly",
          .operands = {{"NAME", "one that aenv-build has moved", cli::Arity::kOne, cli::complete_refs()}},
          .options = {{"--dry-run", "", "print the ID, and change nothing"}},
          .run = roll_back};
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  using namespace aenv::cli;
  const Command program{
      .name = "aenv-store",
      .summary = "Look after the images and snapshots in the state directory",
      .example = "aenv-store ls\naenv-store tag nightly stable\naenv-store gc --max-size 20G",
      .follows_server = true,
      .subcommands = {list_records_command("aenv-store", RecordKinds::kAll),
                      inspect_record_command("aenv-store", RecordKinds::kAll), aenv::tag_command(),
                      aenv::rollback_command(), remove_records_command("aenv-store", RecordKinds::kAll),
                      aenv::df_command(), aenv::gc_command(), aenv::fsck_command()}};
  return run(program, argc, argv);
}
