#pragma once

#include "server/gateway/gateway.h"
#include "http/pattern.h"

// The ways in which a request finds its node or nodes.
namespace aenv::gateway {

using http::Exchange;
using http::Parameters;

// to_owner.cc: the node that has the sandbox. One that is stored is moved if its node has gone or is full. An
// unknown one gets `missing_status`.
void to_owner(Gateway& gateway, Exchange& exchange, std::string_view id, int missing_status);
// The same, but it is removed from the cluster even if its node has gone.
void remove_at_owner(Gateway& gateway, Exchange& exchange, const Parameters& parameters);

// to_best.cc: the best node for something new, or the next if that one fails.
void start_sandbox(Gateway& gateway, Exchange& exchange, const Parameters& parameters);
void create_volume(Gateway& gateway, Exchange& exchange, const Parameters& parameters);

// to_one.cc
void to_any_node(Gateway& gateway, Exchange& exchange, const Parameters& parameters);
void to_named_node(Gateway& gateway, Exchange& exchange, const Parameters& parameters);
void to_volume(Gateway& gateway, Exchange& exchange, const Parameters& parameters);
// The same node for every build of a template, which has its uploads and its cached steps. The template is
// the first parameter, else in the query, else in the body.
void to_builder(Gateway& gateway, Exchange& exchange, const Parameters& parameters);

// to_all.cc: every node's answer, put together, or else a 503.
void join_lists(Gateway& gateway, Exchange& exchange, const Parameters& parameters);
void join_volume_lists(Gateway& gateway, Exchange& exchange, const Parameters& parameters);
void join_sandbox_lists(Gateway& gateway, Exchange& exchange, const Parameters& parameters);
void merge_sandbox_pages(Gateway& gateway, Exchange& exchange, const Parameters& parameters);
void merge_usage(Gateway& gateway, Exchange& exchange, const Parameters& parameters);

}  // namespace aenv::gateway
