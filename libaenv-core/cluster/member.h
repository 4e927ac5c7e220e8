#pragma once

#include <map>

#include "base/codec.h"
#include "cluster/etcd.h"
#include "storage/store/record.h"

// What a node publishes about itself in etcd. The keys last as long as the node's etcd lease.
namespace aenv::cluster {

// A node's name, which is safe to use in an etcd key, a path and an HTTP header.
class NodeName {
 public:
  NodeName() = default;
  // Accepts up to 63 lower-case letters, digits, '-', '_' and '.'.
  static std::optional<NodeName> parse(std::string_view text);
  // Makes a name from the host's name and some random digits, since several nodes may share a host.
  static NodeName invent();

  [[nodiscard]] const std::string& text() const { return text_; }
  auto operator<=>(const NodeName&) const = default;

 private:
  std::string text_;
};

// Text that is not a valid name is read as the empty name, which no node has.
void serialize(Codec& codec, NodeName& name);

// The first 32 bits of a layer's digest. Two layers may have the same mark, which at worst places a VM on a
// less suitable node.
enum class LayerMark : uint32_t {};
LayerMark mark_of(const Digest& layer);

// A VMM and accelerator that the node can run.
struct NodePlatform {
  std::string vmm;
  std::string version;
  std::string accel;
  std::vector<std::string> cpu_features;
  // The next three fields are as in store::Machine. A node in a cluster of format 1 may leave them out.
  std::string architecture;
  std::string host_cpu;
  std::string host_kernel;
};

// The facts about a node that seldom change. Load has those that change often.
struct NodeInfo {
  static constexpr size_t kMaxLayers = 1024;

  http::Url url;  // where other members reach the node
  unsigned cpus = 1;
  uint64_t memory_bytes = 0;
  uint64_t max_promised_bytes = 0;
  std::optional<uint64_t> max_sandboxes;
  std::vector<NodePlatform> platforms;
  // The marks of the node's newest layer files, remote layers included. There are at most kMaxLayers, sorted
  // for Member::holds.
  std::vector<LayerMark> layers;
};

struct Load {
  uint64_t sandboxes = 0;
  uint64_t promised_bytes = 0;
  bool short_of_memory = false;
  bool draining = false;

  bool operator==(const Load&) const = default;
};

struct Member {
  NodeName name;
  NodeInfo info;
  Load load;

  [[nodiscard]] bool holds(LayerMark layer) const;
  // Whether the node can restore a snapshot of that machine.
  [[nodiscard]] bool can_run(const store::Machine& machine) const;
};

// The members, sorted by name. Once a list is shared, neither it nor its members change, so they can be used
// without a lock.
using Members = std::vector<std::shared_ptr<const Member>>;
std::shared_ptr<const Member> find_member(const Members& members, const NodeName& name);

constexpr const char* kNodesPrefix = "nodes/";
std::string node_info_key(const NodeName& name);
std::string load_key(const NodeName& name);
void serialize(Codec& codec, NodeInfo& info);
void serialize(Codec& codec, Load& load);
// Applies a change of a node's node_info_key or load_key to the list. A node whose value cannot be parsed is
// left out.
void apply(Members& members, const KeyValue& change);

}  // namespace aenv::cluster
