#include "vm/ops/pool.h"

#include "base/json.h"
#include "base/units.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/remote.h"
#include "cli/vm_options.h"
#include "subcommands.h"

namespace aenv::vm_command {
namespace {

constexpr uint64_t kMaxMembers = 10'000;

void print_pools(const cli::Args& args) {
  cli::JsonListing listing;
  cli::Table table({"REF", "SIZE", "READY"});
  for (const vm::Pool& pool : vm::list_pools(args.store())) {
    std::vector<std::string> ready;
    for (const vm::VmId& id : vm::ready_members(args.store(), pool)) ready.push_back(id.text());
    if (args.flag("json")) {
      listing.add({{"ref", pool.ref}, {"size", pool.size}, {"ready", ready}});
    } else if (args.flag("quiet")) {
      cli::print_line(pool.ref);
    }
    table.add({pool.ref, std::to_string(pool.size), std::to_string(ready.size())});
  }
  if (args.flag("json")) {
    listing.finish();
  } else if (!args.flag("quiet")) {
    table.print();
  }
}

int pool(const cli::Args& args) {
  if (args.is_remote()) cli::refuse_remotely("keeping a pool", "run this on the node");
  const auto size = args.option("size");
  if (size && !args.flag("REF")) fail(ErrorCode::kUsage, "--size needs a REF");
  for (const cli::Option& option : cli::machine_options()) {
    if (!size && args.flag(option.names.substr(2))) fail(ErrorCode::kUsage, "{} needs --size", option.names);
  }
  if (!args.flag("REF")) {
    print_pools(args);
    return 0;
  }
  const std::string ref = vm::pool_ref_of(args.store(), args.operand("REF"));
  cli::TerminalProgress progress;
  if (size) {
    const uint64_t count = size->as([](std::string_view text) { return parse_count(text, 0, kMaxMembers); });
    vm::set_pool(args.store(), args.settings(),
                 {ref, static_cast<uint32_t>(count), cli::parse_start_options(args)}, progress);
  } else {
    vm::fill_pool(args.store(), ref, progress);
  }
  return 0;
}

}  // namespace

cli::Command pool_command() {
  return {.name = "pool",
          .summary = "Keep clones restored and waiting, so that a start need only take one",
          .example = "aenv-vm pool ready --size 4\naenv-vm pool\naenv-vm pool ready --size 0",
          .operands = {{"REF", "without it, list the pools; without --size, top its pool up",
                        cli::Arity::kOptional, cli::complete_refs()}},
          .options = std::vector<cli::Option>{{"--size", "N", "how many to keep; 0 ends the pool"}} +
                     cli::machine_options() + cli::kListingOptions,
          .run = pool};
}

}  // namespace aenv::vm_command
