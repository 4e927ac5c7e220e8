#include "cli/command.h"
#include "cli/network.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/remote.h"
#include "image/oci/pull.h"
#include "service/engines/engines.h"
#include "storage/store/catalog.h"

namespace aenv {
namespace {

constexpr service::Engines kEngines{.pull = service::pull_image};

int pull(const cli::Args& args) {
  if (args.is_remote()) cli::refuse_registry_options(args);
  const service::PullRequest request{.source = args.operand("SOURCE"),
                                     .name = args.value("name"),
                                     .eager = args.flag("eager"),
                                     .platform = args.value("platform"),
                                     .disk_size = args.value("size"),
                                     .plain_http = args.flag("plain-http"),
                                     .ca_file = args.value("ca-file")};
  const store::RecordId id = [&] {
    cli::TerminalProgress progress;
    return args.service().pull(request, progress);
  }();
  cli::print_line(id.hex());
  return 0;
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  using namespace aenv::cli;
  const Completion transports{
      .words = {"docker://", "oci:", "oci-archive:", "docker-archive:", "s3://", "dir:"}};
  const std::vector<Option> options{
      {"--name", "NAME", "give the result this name"},
      {"--eager", "", "download every layer whole before returning"},
      {"--platform",
       "OS/ARCH",
       "choose this platform, not the host's",
       {.words = {"linux/amd64", "linux/arm64"}}},
      {"--size", "SIZE", "the size of the disk that an OCI image is converted onto (default 64G)"}};
  const Command program{.name = "aenv-pull",
                        .summary = "Bring an image or snapshot into the store, and print its ID",
                        .example =
                            "img=$(aenv-pull docker://python:3.12)\n"
                            "aenv-pull oci:./layout:v1 --name app\n"
                            "aenv-pull s3://bucket/templates:ready --name ready",
                        .operands = {{"SOURCE",
                                      "[docker://]REFERENCE, oci:DIR[:TAG], oci-archive:FILE, "
                                      "docker-archive:FILE, or a DEST of aenv-push",
                                      Arity::kOne, transports}},
                        .options = options + kNetworkOptions,
                        .follows_server = true,
                        .engines = &aenv::kEngines,
                        .run = aenv::pull};
  return run(program, argc, argv);
}
