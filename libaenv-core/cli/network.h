#pragma once

#include "cli/command.h"
#include "image/repo/network_options.h"

// What the commands that reach repositories share.
namespace aenv::cli {

inline const std::vector<Option> kNetworkOptions{
    {"--plain-http", "", "reach the registry without TLS"},
    {"--ca-file", "FILE", "also trust the certificate authorities in FILE", kFiles},
};

inline const Completion kPlaces{.words = {"docker://", "s3://", "dir:"}};

inline repo::NetworkOptions network_options(const Args& args) {
  repo::NetworkOptions options = repo::NetworkOptions::load(args.settings());
  if (const auto file = args.value("ca-file")) options.ca_file = *file;
  return options;
}

}  // namespace aenv::cli
