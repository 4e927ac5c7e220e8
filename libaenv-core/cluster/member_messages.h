#pragma once

// The bodies that members send each other. A cluster is upgraded one node at a time, so different releases
// must understand each other, and the JSON keys must never change.

#include "base/codec.h"
#include "vm/model/record.h"

namespace aenv::cluster {

// Asks a node to take over a VM that is stored.
struct AdoptRequest {
  bool resume = false;
  bool needs_room = false;  // if true, the node refuses unless it has room to resume the VM now
};

inline std::string adoption_path(const vm::VmId& id) { return "/cluster/sandboxes/" + id.text() + "/adopt"; }

// Asks a node to start one fork of a VM whose own node is full.
struct ForkRequest {
  std::string parent;  // an encoded MigrationRecord
  vm::LifetimeChange lifetime;
  std::string request_key;  // this and `attempt` are as in service::RequestKey
  uint64_t attempt = 0;
};

struct ForkReply {
  vm::VmId id;
};

constexpr const char* kForksPath = "/cluster/forks";

inline void serialize(Codec& codec, AdoptRequest& request) {
  codec.optional("resume", request.resume);
  codec.optional("needs_room", request.needs_room);
}

inline void serialize(Codec& codec, ForkRequest& request) {
  codec.required("passport", request.parent);
  codec.required("lifetime", request.lifetime);
  codec.required("request", request.request_key);
  codec.required("attempt", request.attempt);
}

inline void serialize(Codec& codec, ForkReply& reply) { codec.required("id", reply.id); }

}  // namespace aenv::cluster
