#include "cluster/placement.h"

#include "base/sha256.h"
#include "base/text.h"

namespace aenv::cluster {
namespace {

constexpr size_t kMaxCandidates = 8;
// How long a start may take to show in a node's load, which the node publishes twice a second.
constexpr Milliseconds kPublishingDelay{700};
constexpr std::chrono::seconds kBlameTime{3};
// The share of a sandbox's layer bytes that a node lacks is rounded up to quarters. That share ranks before
// the load, so finer steps would let a few cached megabytes outweigh any difference in load.
constexpr uint64_t kCacheSteps = 4;

// A node's rank. The fields are compared in order, and the lower score is the better.
struct Score {
  bool doubtful = false;
  bool crowded = false;  // another start would have to wait for admission
  uint64_t missing_steps = 0;
  double load = 0;
  uint64_t tie_breaker = 0;
  size_t index = 0;

  auto operator<=>(const Score&) const = default;
};

uint64_t missing_steps(const Member& member, const Requirements& needs) {
  uint64_t all_bytes = 0;
  uint64_t missing_bytes = 0;
  for (const auto& [mark, size_bytes] : needs.layers) {
    all_bytes += size_bytes;
    if (!member.holds(mark)) missing_bytes += size_bytes;
  }
  return all_bytes == 0 ? 0 : (missing_bytes * kCacheSteps + all_bytes - 1) / all_bytes;
}

// The finalizer of SplitMix64.
uint64_t scramble(uint64_t number) {
  number = (number ^ number >> 30) * 0xbf58476d1ce4e5b9;
  number = (number ^ number >> 27) * 0x94d049bb133111eb;
  return number ^ number >> 31;
}

}  // namespace

Requirements Requirements::of(const store::Record& record) {
  Requirements needs;
  for (const store::LayerRef& layer : record.all_layers())
    needs.layers.emplace_back(mark_of(layer.digest), layer.size_bytes);
  if (record.guest) {
    needs.machine = record.guest->machine;
    needs.memory_bytes = record.guest->machine.memory_bytes;
  }
  needs.has_recipe = record.recipe && !record.recipe->base.empty();
  return needs;
}

PlacementPolicy parse_policy(std::string_view text) {
  const std::string word = to_lower(text);
  if (word == "cache") return PlacementPolicy::kCache;
  if (word == "round-robin") return PlacementPolicy::kRoundRobin;
  if (word == "random") return PlacementPolicy::kRandom;
  fail(ErrorCode::kUsage, "'{}' is not cache, round-robin or random", text);
}

Placement::Attempt::Attempt(Placement& placement, NodeName node, uint64_t memory_bytes)
    : placement_(placement), node_(std::move(node)), memory_bytes_(memory_bytes) {
  const std::lock_guard lock(placement_.mutex_);
  Recent& recent = placement_.recent_[node_];
  ++recent.under_way;
  recent.under_way_bytes += memory_bytes_;
}

Placement::Attempt::~Attempt() {
  const std::lock_guard lock(placement_.mutex_);
  Recent& recent = placement_.recent_[node_];
  --recent.under_way;
  recent.under_way_bytes -= memory_bytes_;
  if (succeeded_) recent.started.push_back({Clock::now(), memory_bytes_});
  if (blamed_) recent.blamed_until = Clock::now() + kBlameTime;
}

void Placement::forget_old(Clock::time_point now) {
  for (auto& [node, recent] : recent_)
    std::erase_if(recent.started, [&](const Started& start) { return now - start.at > kPublishingDelay; });
  std::erase_if(recent_, [&](const auto& entry) {
    return entry.second.under_way == 0 && entry.second.started.empty() && entry.second.blamed_until < now;
  });
}

Members Placement::rank(const Members& members, const Requirements& needs) {
  const Clock::time_point now = Clock::now();
  const auto can_restore = [&](const auto& member) {
    return !member->load.draining && (!needs.machine || member->can_run(*needs.machine));
  };
  const bool runs_recipe = needs.has_recipe && std::ranges::none_of(members, can_restore);
  std::vector<Score> scores;
  for (size_t i = 0; i < members.size(); ++i) {
    const Member& member = *members[i];
    if (runs_recipe ? member.load.draining : !can_restore(members[i])) continue;
    scores.push_back(
        {.missing_steps = policy_ == PlacementPolicy::kCache ? missing_steps(member, needs) : 0, .index = i});
  }

  const std::lock_guard lock(mutex_);
  forget_old(now);
  const uint64_t rotation = rotation_++;
  const auto salt = static_cast<uint64_t>(now.time_since_epoch().count());
  for (size_t i = 0; i < scores.size(); ++i) {
    Score& score = scores[i];
    const auto& [name, info, published] = *members[score.index];
    Load load = published;
    if (const auto recent = recent_.find(name); recent != recent_.end()) {
      const auto& [under_way, under_way_bytes, started, blamed_until] = recent->second;
      load.sandboxes += under_way + started.size();
      load.promised_bytes += under_way_bytes;
      for (const Started& start : started) load.promised_bytes += start.memory_bytes;
      score.doubtful = now < blamed_until;
      score.crowded = policy_ == PlacementPolicy::kCache && under_way >= 2 * uint64_t{info.cpus};
    }
    score.doubtful |= load.short_of_memory || load.sandboxes >= info.max_sandboxes.value_or(UINT64_MAX) ||
                      load.promised_bytes + needs.memory_bytes > info.max_promised_bytes;
    if (policy_ == PlacementPolicy::kCache)
      score.load = static_cast<double>(load.promised_bytes) / static_cast<double>(info.memory_bytes + 1);
    score.tie_breaker = policy_ == PlacementPolicy::kRoundRobin
                            ? (i + scores.size() - rotation % scores.size()) % scores.size()
                            : scramble(salt + i);
  }

  const auto best = std::span(scores).first(std::min(scores.size(), kMaxCandidates));
  std::ranges::partial_sort(scores, scores.begin() + std::ssize(best), std::less());
  Members ranked;
  for (const Score& score : best) ranked.push_back(members[score.index]);
  return ranked;
}

Members order_for(const Members& members, std::string_view word) {
  std::map<std::pair<bool, Digest>, std::shared_ptr<const Member>> by_rank;
  for (const auto& member : members)
    by_rank[{member->load.draining, sha256(fmt::format("{}/{}", member->name.text(), word))}] = member;
  Members ordered;
  for (auto& [rank, member] : by_rank) ordered.push_back(std::move(member));
  return ordered;
}

}  // namespace aenv::cluster
