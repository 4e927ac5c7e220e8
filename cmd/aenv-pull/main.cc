#include "cli/command.h"
#include "cli/network.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "image/oci/pull.h"
#include "storage/store/catalog.h"

namespace aenv {
namespace {

int pull(const cli::Args& args) {
  const auto name = args.value("name");
  if (name) store::check_name(*name);
  image::PullOptions options{.eager = args.flag("eager"),
                             .plain_http = args.flag("plain-http"),
                             .network = cli::network_options(args)};
  if (const auto platform = args.option("platform")) options.platform = platform->as(repo::Platform::parse);
  if (const auto size = args.option("size")) options.disk_size_bytes = size->as(image::parse_disk_size);

  store::Workspace workspace(args.store());
  const store::RecordId id = [&] {
    cli::TerminalProgress progress;
    return image::pull(workspace, args.operand("SOURCE"), options, progress);
  }();
  if (name) store::set_name(args.store(), *name, id);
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
                        .run = aenv::pull};
  return run(program, argc, argv);
}
