#include "commands.h"
#include "storage/cache/fetcher_link.h"

int main(int argc, char** argv) {
  using namespace aenv;
  if (argc == 3 && argv[1] == cache::kFetcherArgument) return cache_command::run_launched(argv[2]);

  cli::Command program{.name = "aenv-cache",
                       .summary = "Look after remote layers, their block cache and prefetch traces",
                       .example = "aenv-cache ls python\naenv-cache fetch python",
                       .subcommands = cache_command::layer_commands()};
  for (cli::Command& command : cache_command::fetcher_commands())
    program.subcommands.push_back(std::move(command));
  return cli::run(program, argc, argv);
}
