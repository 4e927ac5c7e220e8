#pragma once

#include "build/build.h"
#include "build/tree.h"
#include "client/wire.h"

// A build on a node is a conversation in base/rpc.h's messages. The command sends an order. The node then
// sends reports, and questions about the context, and last the result or an error.
namespace aenv::client {

// The context and the way to reach registries are no part of it, and nothing in it names a file.
struct BuildOrder {
  build::Spec spec;
  build::Options options;
};
Json encode_order(const build::Spec& spec, const build::Options& options);
BuildOrder decode_order(const Json& json, const EntryFinder& find_entry);

Json encode_step(const build::StepReport& report);
build::StepReport decode_step(const Json& json);

// An entry of the folder at `folder`.
Json encode_node(const build::TreeEntry& node);
build::TreeEntry decode_node(const Json& json, const std::string& folder);

// With a step's last lines and kept VM, if it has them.
Json encode_failure(const std::exception& failure);
// Throws it, if the message is one.
void throw_if_failure(const Json& message);

// Any bytes.
std::string bytes_in(const Json& text);

}  // namespace aenv::client
