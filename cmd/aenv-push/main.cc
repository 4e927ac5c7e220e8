#include "base/codec.h"
#include "cli/completion.h"
#include "cli/network.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "image/oci/push.h"
#include "image/oci/secret_guard.h"
#include "storage/store/catalog.h"

namespace aenv {
namespace {

// What --json prints.
struct PushSummary {
  std::string id;
  std::string source;  // the SOURCE to give aenv-pull, pinned to the manifest's digest
  image::PushResult result;
};

void serialize(Codec& codec, PushSummary& summary) {
  codec.required("id", summary.id);
  codec.required("source", summary.source);
  codec.required("manifest", summary.result.manifest);
  codec.required("layers", summary.result.layers);
  codec.required("sent_layers", summary.result.sent_layers);
  codec.required("sent_bytes", summary.result.sent_bytes);
}

int push(const cli::Args& args) {
  const repo::NetworkOptions network = cli::network_options(args);
  const std::string word = args.operand("DEST");
  const repo::Reference destination = repo::parse_writable_reference(word, network, args.flag("plain-http"));
  if (destination.digest) fail(ErrorCode::kUsage, "'{}': a push goes to a name, not to a digest", word);

  const store::Entry entry = store::resolve(args.store(), args.operand("REF"));
  if (!args.flag("with-secrets"))
    image::refuse_if_may_hold_secrets(entry,
                                      "add --with-secrets if all who can read the repository may know that");
  const store::RecordId& id = entry.id;
  store::Workspace workspace(args.store());
  const image::PushResult result = with_context(word, [&] {
    cli::TerminalProgress progress;
    const auto repository = repo::open_repository(destination.location, network);
    return image::push(workspace, id, *repository, destination.name_or_latest(), progress);
  });

  const std::string pinned =
      repo::Reference{destination.location, destination.name_or_latest(), result.manifest}.to_string();
  if (args.flag("json")) {
    cli::print_json(Document::of(PushSummary{id.hex(), pinned, result}).json());
  } else {
    cli::print_line(pinned);
  }
  return 0;
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  using namespace aenv::cli;
  const Command program{
      .name = "aenv-push",
      .summary = "Send an image or snapshot to a registry, a bucket or a folder",
      .example =
          "aenv-push ready docker://registry.example/team/ready:nightly\n"
          "aenv-push ready s3://bucket/templates:ready\n"
          "aenv-push ready dir:/mnt/shared/aenv:ready",
      .operands = {{"REF", "a name, an ID or its first 4 or more digits", Arity::kOne, complete_refs()},
                   {"DEST", "docker://REFERENCE, s3://BUCKET/PREFIX:NAME or dir:PATH:NAME", Arity::kOne,
                    kPlaces}},
      .options =
          std::vector<Option>{kJsonOption,
                              {"--with-secrets", "", "push it even if it may hold a secret of --secret"}} +
          kNetworkOptions,
      .follows_server = true,
      .run = aenv::push};
  return run(program, argc, argv);
}
