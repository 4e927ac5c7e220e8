#include "base/codec.h"
#include "base/units.h"
#include "cli/network.h"
#include "cli/output.h"
#include "image/oci/listing.h"

namespace aenv {
namespace {

// Opens the repository that `word` names, and runs `work` with it and the :NAME in `word`. `named` says
// whether `word` must have a :NAME or must not.
template <typename Work>
auto with_repository(const cli::Args& args, const std::string& word, bool named, Work&& work) {
  const repo::NetworkOptions network = cli::network_options(args);
  const repo::Reference place = repo::parse_writable_reference(word, network, args.flag("plain-http"));
  if (place.digest || place.name.empty() == named) {
    fail(ErrorCode::kUsage, "'{}': give the repository {}", word, named ? "and :NAME" : "without a name");
  }
  return with_context(word,
                      [&] { return work(*repo::open_repository(place.location, network), place.name); });
}

int print_names(const cli::Args& args, const std::vector<image::ListedName>& listed) {
  cli::Table table({"NAME", "KIND", "SIZE", "MANIFEST"});
  bool damaged = false;
  for (const image::ListedName& entry : listed) {
    table.add({entry.name, entry.kind, format_size(entry.size_bytes), entry.manifest.short_hex()});
    if (entry.kind == "damaged") cli::print_message("the manifest of '" + entry.name + "' is damaged");
    damaged = damaged || entry.kind == "damaged";
  }
  if (args.flag("json")) {
    cli::print_json(Document::of(listed).json());
  } else {
    table.print();
  }
  return damaged ? exit_status_of(ErrorCode::kDamaged) : 0;
}

int list(const cli::Args& args) {
  return with_repository(args, args.operand("PLACE"), false, [&](auto& repository, const std::string&) {
    const std::vector<std::string> names = repository.list_names();
    if (args.flag("json") || !args.flag("quiet"))
      return print_names(args, image::describe_names(repository, names));
    for (const std::string& name : names) cli::print_line(name);
    return 0;
  });
}

int remove(const cli::Args& args) {
  // Every operand is checked before any name is removed.
  std::vector<std::string> present;
  for (const std::string& word : args.values("PLACE:NAME")) {
    try {
      with_repository(args, word, true,
                      [](auto& repository, const std::string& name) { repository.manifest_named(name); });
      if (std::find(present.begin(), present.end(), word) == present.end()) present.push_back(word);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound || !args.flag("force")) throw;
    }
  }
  for (const std::string& word : present) {
    if (args.flag("dry-run")) {
      cli::print_line(word);
    } else {
      with_repository(args, word, true,
                      [](auto& repository, const std::string& name) { repository.remove_name(name); });
    }
  }
  return 0;
}

int prune(const cli::Args& args) {
  repo::PruneOptions options{.dry_run = args.flag("dry-run")};
  if (const auto age = args.option("older-than")) options.older_than = age->as(parse_duration);
  if (const auto grace = args.option("grace")) options.grace = grace->as(parse_duration);
  const std::vector<repo::PrunedBlob> pruned =
      with_repository(args, args.operand("PLACE"), false,
                      [&](auto& repository, const std::string&) { return repository.prune(options); });
  if (args.flag("json")) {
    cli::print_json(Document::of(pruned).json());
    return 0;
  }
  for (const repo::PrunedBlob& blob : pruned)
    cli::print_line(fmt::format("{} {}", blob.digest.to_string(), blob.size_bytes));
  return 0;
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  using namespace aenv::cli;
  const Operand place{"PLACE", "docker://HOST/PATH, s3://BUCKET/PREFIX or dir:PATH", Arity::kOne, kPlaces};
  const Option dry_run{"--dry-run", "", "print what would go, and change nothing"};
  const Command program{
      .name = "aenv-repo",
      .summary = "Look after the repositories that aenv-push writes to",
      .example = "aenv-repo ls s3://bucket/templates\naenv-repo prune s3://bucket/templates",
      .subcommands = {
          {.name = "ls",
           .summary = "List the names in a repository",
           .example = "aenv-repo ls dir:/mnt/shared/aenv",
           .operands = {place},
           .options =
               std::vector<Option>{kJsonOption, {"-q,--quiet", "", "print names only"}} + kNetworkOptions,
           .run = aenv::list},
          {.name = "rm",
           .summary = "Remove names; their layers stay until a prune",
           .example = "aenv-repo rm s3://bucket/templates:old",
           .operands = {{"PLACE:NAME", "a name in a repository", Arity::kOneOrMore, kPlaces}},
           .options = std::vector<Option>{{"-f,--force", "", "a missing name is no error"}, dry_run} +
                      kNetworkOptions,
           .run = aenv::remove},
          {.name = "prune",
           .summary = "Remove from a bucket or folder what no name needs, safely beside pushes",
           .example = "aenv-repo prune s3://bucket/templates --grace 30d",
           .operands = {place},
           .options =
               std::vector<Option>{{"--older-than", "DURATION", "spare what was uploaded more recently"},
                                   {"--grace", "DURATION",
                                    "spare what had a name this recently, for lazy readers; 7d by default"},
                                   dry_run,
                                   kJsonOption} +
               kNetworkOptions,
           .run = aenv::prune}}};
  return run(program, argc, argv);
}
