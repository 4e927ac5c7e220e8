#pragma once

#include "http/pattern.h"
#include "server/gateway/gateway.h"

// A function for each server::Routing, which sends a request to its node or nodes.
namespace aenv::gateway {

using http::Exchange;
using http::Parameters;

// to_owner.cc: sends the request to the node that has the sandbox. A stored sandbox is first moved if its
// node has gone or is full. An unknown sandbox is an error with the code `if_missing`.
void to_owner(Gateway& gateway, Exchange& exchange, std::string_view id, ErrorCode if_missing);
// Like to_owner, for a removal. The sandbox is removed from the cluster even if its node has gone.
void remove_at_owner(Gateway& gateway, Exchange& exchange, const std::string& word);

// to_best.cc: these send the request to the best node for a new sandbox, VM or volume, and try the next best
// if that node fails.
void start_sandbox(Gateway& gateway, Exchange& exchange);
void start_vm(Gateway& gateway, Exchange& exchange);
void create_volume(Gateway& gateway, Exchange& exchange);

// to_one.cc
void to_any_node(Gateway& gateway, Exchange& exchange);
void to_named_node(Gateway& gateway, Exchange& exchange, const std::string& name);
void to_volume(Gateway& gateway, Exchange& exchange, const std::string& name);
// Sends every build of a template to the same node, which has its uploads and its cached steps. The
// template's name is taken from the query, or else from the first parameter, or else from the body.
void to_builder(Gateway& gateway, Exchange& exchange, const Parameters& parameters);

// to_all.cc: these ask every node and merge the answers. They throw kUnavailable if a node does not answer.
void join_lists(Gateway& gateway, Exchange& exchange);
void join_volume_lists(Gateway& gateway, Exchange& exchange);
void join_vm_lists(Gateway& gateway, Exchange& exchange);
void merge_sandbox_pages(Gateway& gateway, Exchange& exchange);
void merge_usage(Gateway& gateway, Exchange& exchange);

}  // namespace aenv::gateway
