// Implements `aenv-vm kernel import`. It is a separate program so that aenv-vm need not load libarchive.

#include "cli/command.h"
#include "cli/output.h"
#include "image/kernel/import.h"
#include "storage/store/catalog.h"

namespace aenv {
namespace {

int import_kernel(const cli::Args& args) {
  const auto name = args.value("name");
  const auto output = args.value("output");
  if (name && output)
    fail(ErrorCode::kUsage, "--name is for the state directory, so it cannot go with --output");
  if (name) store::check_name(*name);
  const std::vector<std::string> sources = args.values("SOURCE");
  const kernel::Parts parts = kernel::gather({sources.begin(), sources.end()}, args.value("modules"));
  const Digest id = output ? kernel::write_folder(parts, *output) : kernel::import(args.store(), parts, name);
  cli::print_line(id.hex());
  return 0;
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  using namespace aenv::cli;
  const Command command{
      .name = "aenv-vm kernel import",
      .summary = "Add a guest kernel, make it the default, and print its ID",
      .example =
          "aenv-vm kernel import linux-image-*-cloud-amd64_*.deb\n"
          "aenv-vm kernel import /boot/vmlinuz-$(uname -r) --modules /lib/modules/$(uname -r) --name host",
      .operands = {{"SOURCE", "a .deb, an RPM, an unpacked package, a vmlinuz or a vmlinux",
                    Arity::kOneOrMore, kFiles}},
      .options = {{"--modules", "DIR", "a folder or package that holds the kernel's modules", kFiles},
                  {"--name", "NAME", "name the kernel"},
                  {"--output", "DIR", "write the kernel to this new folder, not to the state directory",
                   kFiles}},
      .run = aenv::import_kernel};
  return run(command, argc, argv);
}
