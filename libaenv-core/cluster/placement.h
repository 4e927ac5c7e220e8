#pragma once

#include "cluster/member.h"

namespace aenv::cluster {

// What a new sandbox needs, as far as that is known.
struct Requirements {
  std::optional<store::Machine> machine;               // set if the sandbox starts from a snapshot
  std::vector<std::pair<LayerMark, uint64_t>> layers;  // with their sizes in bytes
  uint64_t memory_bytes = kGiB;
  bool has_recipe = false;  // a node that cannot restore the machine can make the template again

  static Requirements of(const store::Record& record);
};

enum class PlacementPolicy { kCache, kRoundRobin, kRandom };
// Accepts "cache", "round-robin" or "random", and throws kUsage for anything else.
PlacementPolicy parse_policy(std::string_view text);

// Puts nodes in the order in which to try them for a new sandbox. It counts its own recent starts until the
// nodes' published loads include them, so that a burst of starts does not all go to one node. Thread-safe.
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

  // Returns the best few members that can run the sandbox and are not draining. Members that seem full or
  // have just failed come last rather than being left out, since they may have recovered by now.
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

// Orders the members by a hash of the word and each member's name (rendezvous hashing), with draining members
// last. Every caller thus picks the same first member for a word, and a node that joins or leaves changes
// that choice for only a few words.
Members order_for(const Members& members, std::string_view word);

}  // namespace aenv::cluster
