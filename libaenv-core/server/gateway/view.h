#pragma once

#include <shared_mutex>
#include <unordered_map>

#include "cluster/bindings.h"
#include "cluster/mirror.h"
#include "cluster/node_clients.h"
#include "cluster/placement.h"

namespace aenv::gateway {

// The part of a binding that routing needs.
struct Owner {
  cluster::NodeName node;
  bool stored = false;
  bool was_stored = false;

  static Owner of(const cluster::Binding& binding) {
    return {binding.node, binding.stored.has_value(), binding.was_stored};
  }
};

// The cluster as etcd last reported it. The view may lag slightly, or by a lot while etcd is unreachable. A
// stale view costs only a retry, because a node refuses requests for sandboxes that it does not own. This
// class is thread-safe.
class ClusterView {
 public:
  ClusterView(cluster::Etcd& etcd, cluster::NodeClients& clients, Progress& log);

  [[nodiscard]] bool is_filled() const;
  [[nodiscard]] bool is_current() const;

  [[nodiscard]] std::shared_ptr<const cluster::Members> members() const;
  [[nodiscard]] std::shared_ptr<const cluster::Member> member(const cluster::NodeName& name) const {
    return cluster::find_member(*members(), name);
  }

  [[nodiscard]] std::optional<Owner> find(const vm::VmId& id) const;
  [[nodiscard]] size_t sandbox_count() const;
  [[nodiscard]] std::vector<std::string> sandbox_ids() const;
  // These two include nodes that are no longer members.
  [[nodiscard]] std::vector<cluster::NodeName> nodes_with_stored() const;
  [[nodiscard]] std::vector<cluster::NodeName> nodes_with_unstored() const;
  // Whether a sandbox may have moved to this node since `time`.
  [[nodiscard]] bool has_gained_since(const cluster::NodeName& node, Clock::time_point time) const;

  // Finds a template by its name or its whole ID.
  [[nodiscard]] std::optional<cluster::Requirements> requirements_of(const std::string& word) const;

 private:
  // The owner of every sandbox, stored compactly in a few tens of bytes per sandbox.
  class Table {
   public:
    void apply(const cluster::KeyValue& change);

    struct Tally {
      size_t all = 0;
      size_t stored = 0;
    };
    using Nodes = std::map<cluster::NodeName, Tally>;
    struct Row {
      Nodes::iterator node;
      bool stored;
      bool was_stored;
    };
    Nodes nodes;
    std::unordered_map<uint64_t, Row> rows;
    // When the table was loaded from etcd. Moves before that time are unknown.
    Clock::time_point filled_at = Clock::now();
    std::map<cluster::NodeName, Clock::time_point> last_arrivals;
  };

  struct Templates {
    void apply(const cluster::KeyValue& change);

    std::unordered_map<std::string, std::string> names;
    std::unordered_map<std::string, cluster::Requirements> requirements;
  };

  // Returns the callbacks with which a mirror keeps `part` up to date. A full reload builds a new Part and
  // swaps it in, so readers never see it half filled.
  template <typename Part>
  cluster::Mirror::Follower follower_for(Part& part);
  void set_members(cluster::Members members);

  cluster::NodeClients& clients_;
  // Keeps requests from reading the three members below while a mirror's thread changes them.
  mutable std::shared_mutex mutex_;
  std::shared_ptr<const cluster::Members> members_ = std::make_shared<const cluster::Members>();
  Table table_;
  Templates templates_;
  std::array<cluster::Mirror, 3> mirrors_;
};

}  // namespace aenv::gateway
