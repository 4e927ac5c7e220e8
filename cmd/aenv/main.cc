#include "base/process.h"
#include "subcommands.h"

namespace {

using namespace aenv;

cli::Command step(const std::string& name, std::string summary) {
  return {.name = name,
          .summary = std::move(summary),
          .passes_words_on = true,
          .run = [name](const cli::Args& args) -> int {
            replace_process(companion("aenv-" + name), args.command());
          }};
}

}  // namespace

int main(int argc, char** argv) {
  const cli::Command command{
      .name = "aenv",
      .summary = "Turn OCI images into microVMs, snapshot them and fork them. `aenv NAME` runs aenv-NAME",
      .example = "aenv doctor\naenv run docker://python:3.12 -- python3 -c 'print(6 * 7)'",
      .follows_server = true,
      .engines = &top::kRunEngines,
      .subcommands = {top::run_command(), top::auth_command(),
                      step("doctor", "Try a guest on this host, and say what it uses and how to get better"),
                      step("pull", "Make an image's layers into a disk"),
                      step("build", "Build a snapshot from a Dockerfile or a template"),
                      step("vm", "Start microVMs, and run commands in them"),
                      step("snap", "Snapshot a VM's memory and disks"),
                      step("fork", "Start clones of a VM or a snapshot"),
                      step("net", "Decide what a guest may reach, and reach its ports"),
                      step("volume", "Look after disks that outlive VMs"),
                      step("push", "Copy an image or snapshot to a repository"),
                      step("repo", "List and prune a repository"),
                      step("cache", "Look after layers that are loaded on demand"),
                      step("store", "List, name and clear up images and snapshots"),
                      step("api", "Serve the E2B API"), step("gateway", "Serve it for a cluster"),
                      step("lsmt", "Look inside layers and stacks"),
                      step("ublkd", "Serve a stack as a block device")}};
  return cli::run(command, argc, argv);
}
