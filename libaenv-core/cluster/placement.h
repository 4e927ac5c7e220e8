#pragma once

#include "cluster/member.h"

namespace aenv::cluster {

// What a new sandbox needs, as far as that is known.
struct Requirements {
  std::optional<store::Machine> machine;               // of a snapshot
  std::vector<std::pair<LayerMark, uint64_t>> layers;  // with their sizes in bytes
  uint64_t memory_bytes = kGiB;

  static Requirements of(const store::Record& record);
};

enum class PlacementPolicy { kCache, kRoundRobin, kRandom };
// Takes "cache", "round-robin" or "random". Anything else is kUsage.
PlacementPolicy parse_policy(std::string_view text);

// Puts nodes in the order in which to try them. It remembers what it has placed until the nodes' own figures
// can show that, so that a burst does not all go to one. Thread-safe.
class Placement {
 public:
  // A start that is under way.
  class Attempt {
   public:
    Attempt(Placement& placement, NodeName node, uint64_t memory_bytes);
    Attempt(const Attempt&) = delete;
    Attempt& operator=(const Attempt&) = delete;
    ~Attempt();

    void succeed() { succeeded_ = true; }
    // Makes the node rank last for a while.
    void blame_node() { blamed_ = true; }

   private:
    Placement& placement_;
    const NodeName node_;
    const uint64_t memory_bytes_;
    bool succeeded_ = false;
    bool blamed_ = false;
  };

  explicit Placement(PlacementPolicy policy) : policy_(policy) {}

  // The best few members that are compatible and not draining. Members that seem full or have just failed
  // come last rather than being left out, since that may have changed.
  Members rank(const Members& members, const Requirements& needs);

 private:
  struct Started {
    Clock::time_point at;
    uint64_t memory_bytes;
  };
  struct Recent {
    uint64_t under_way = 0;
    uint64_t under_way_bytes = 0;
    std::vector<Started> started;
    Clock::time_point blamed_until;
  };

  void forget_old(Clock::time_point now);

  const PlacementPolicy policy_;
  // Guards the members below, so that concurrent starts see each other's attempts.
  std::mutex mutex_;
  std::map<NodeName, Recent> recent_;
  uint64_t rotation_ = 0;
};

// The members, those that are draining last, in an order that depends on the word and their names. So
// everyone picks the same first, and a node that comes or goes changes the choice for few words.
Members order_for(const Members& members, std::string_view word);

}  // namespace aenv::cluster
