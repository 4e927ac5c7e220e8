#include "cluster/placement.h"

#include <gtest/gtest.h>

#include <list>
#include <set>

#include "base/sha256.h"

namespace aenv::cluster {
namespace {

Member node(const std::string& name, uint64_t promised_gib = 0) {
  return {NodeName::parse(name).value(),
          {.url = {true, name, 1},
           .cpus = 2,
           .memory_bytes = 16 * kGiB,
           .max_promised_bytes = 32 * kGiB,
           .platforms = {{"qemu", "7.2.0", "kvm", {"vendor=AMD", "avx"}}}},
          {.sandboxes = promised_gib, .promised_bytes = promised_gib * kGiB}};
}

// By way of what etcd would hold.
Members cluster_of(const std::vector<Member>& nodes) {
  Members members;
  for (const Member& member : nodes) {
    apply(members, {node_info_key(member.name), to_json_text(member.info), Revision{1}});
    apply(members, {load_key(member.name), to_json_text(member.load), Revision{1}});
  }
  return members;
}

std::string names(const Members& members) {
  std::string text;
  for (const auto& member : members) text += member->name.text();
  return text;
}

TEST(Placement, PrefersLayersByTheirSizeAndThenTheLeastLoad) {
  const LayerMark large = mark_of(sha256("large"));
  const LayerMark small = mark_of(sha256("small"));
  std::vector<Member> nodes{node("a", 1), node("b", 0), node("c", 9), node("d", 5)};
  nodes[0].info.layers = {small};
  nodes[2].info.layers = nodes[3].info.layers = {large};
  EXPECT_EQ(names(Placement(PlacementPolicy::kCache)
                      .rank(cluster_of(nodes), {.layers = {{large, kGiB}, {small, kMiB}}})),
            "dcba");
}

TEST(Placement, LeavesOutNodesThatAreDrainingOrCannotRestore) {
  std::vector<Member> nodes{node("a"), node("b"), node("c"), node("d"), node("e"), node("f")};
  nodes[0].load.draining = true;
  nodes[1].info.platforms[0].cpu_features = {"vendor=AMD"};
  nodes[2].info.platforms[0].version = "6.2.0";
  nodes[3].info.platforms[0].accel = "tcg";
  nodes[4].info.platforms[0].vmm = "firecracker";
  const store::Machine machine{
      .vmm = "qemu", .vmm_version = "7.2.9", .accel = "kvm", .cpu_features = {"vendor=AMD", "avx"}};
  for (const PlacementPolicy policy :
       {PlacementPolicy::kCache, PlacementPolicy::kRoundRobin, PlacementPolicy::kRandom}) {
    EXPECT_EQ(names(Placement(policy).rank(cluster_of(nodes), {.machine = machine})), "f");
    EXPECT_EQ(Placement(policy).rank(cluster_of(nodes), {}).size(), 5);
  }
  Placement placement(PlacementPolicy::kCache);
  EXPECT_EQ(names(placement.rank(cluster_of(nodes), {.machine = machine, .has_recipe = true})), "f");
  nodes.pop_back();
  EXPECT_TRUE(placement.rank(cluster_of(nodes), {.machine = machine}).empty());
  EXPECT_EQ(placement.rank(cluster_of(nodes), {.machine = machine, .has_recipe = true}).size(), 4);
}

TEST(Placement, TriesFullAndFailingNodesLast) {
  std::vector<Member> nodes{node("a", 1), node("b", 2), node("c", 3), node("d", 32), node("e", 20)};
  nodes[0].info.max_sandboxes = 1;
  nodes[1].load.short_of_memory = true;
  Placement placement(PlacementPolicy::kCache);
  Placement::Attempt(placement, nodes[2].name, kGiB).blame_node();
  EXPECT_EQ(names(placement.rank(cluster_of(nodes), {})), "eabcd");
}

TEST(Placement, SpreadsABurstBeforeTheNodesHaveReportedIt) {
  const Members members = cluster_of({node("a"), node("b"), node("c")});
  Placement placement(PlacementPolicy::kCache);
  std::list<Placement::Attempt> attempts;
  std::multiset<std::string> chosen;
  for (int i = 0; i < 9; ++i) {
    const NodeName name = placement.rank(members, {}).front()->name;
    attempts.emplace_back(placement, name, kGiB);
    chosen.insert(name.text());
  }
  for (const char* name : {"a", "b", "c"}) EXPECT_EQ(chosen.count(name), 3);
}

TEST(Placement, TakesTurnsOrDrawsLotsWhateverTheLoad) {
  const Members members = cluster_of({node("a", 9), node("b"), node("c", 5)});
  Placement turns(PlacementPolicy::kRoundRobin);
  for (const char* order : {"abc", "bca", "cab", "abc"}) EXPECT_EQ(names(turns.rank(members, {})), order);
  Placement lots(PlacementPolicy::kRandom);
  std::set<std::string> orders;
  for (int i = 0; i < 500; ++i) orders.insert(names(lots.rank(members, {})));
  EXPECT_EQ(orders.size(), 6);
}

TEST(OrderFor, ChangesOnlyWhereANodeHasGone) {
  const Members all = cluster_of({node("a"), node("b"), node("c"), node("d")});
  const Members fewer = cluster_of({node("a"), node("c"), node("d")});
  std::set<char> firsts;
  for (int word = 0; word < 50; ++word) {
    std::string order = names(order_for(all, std::to_string(word)));
    firsts.insert(order.front());
    std::erase(order, 'b');
    EXPECT_EQ(names(order_for(fewer, std::to_string(word))), order);
  }
  EXPECT_EQ(firsts.size(), 4);
}

TEST(Members, LeaveOutANodeThatHasGoneOrMakesNoSense) {
  Members members = cluster_of({node("c"), node("a"), node("b")});
  EXPECT_EQ(names(members), "abc");
  apply(members, {"nodes/a/about", "{\"url\": 3}", Revision{2}});
  apply(members, {"nodes/b/about"});
  apply(members, {"nodes/b/load", to_json_text(Load()), Revision{3}});
  apply(members, {"nodes/c/from-a-later-version", "?", Revision{4}});
  EXPECT_EQ(names(members), "c");
}

TEST(Url, TakesWhatUsersTypeAndNothingThatItWouldIgnore) {
  EXPECT_EQ(http::Url::parse(" HTTPS://Etcd.Example/ ").text(), "https://etcd.example:443");
  EXPECT_EQ(http::Url::parse("http://[::1]:2379").host, "::1");
  EXPECT_EQ(http::Url::parse("http://[::1]").text(), "http://[::1]:80");
  for (const char* text :
       {"", "host:1", "ftp://host", "http://", "http://host:0", "http://host:65536", "http://host/path",
        "http://user@host", "http://::1", "http://[x]", "http://a\r\nb"})
    EXPECT_THROW(http::Url::parse(text), Error) << text;
}

TEST(Member, HoldsExactlyTheLayersThatItLists) {
  // The marks are crowded at the bottom of their range, in its middle, and at its top.
  for (const uint32_t first : {0U, UINT32_MAX / 2, UINT32_MAX - 80}) {
    Member member = node("a");
    for (uint32_t count = 0; count < 40; ++count) {
      for (uint32_t step = 0; step <= 80; ++step)
        ASSERT_EQ(member.holds(LayerMark{first + step}), step % 2 == 1 && step < 2 * count) << step;
      member.info.layers.push_back(LayerMark{first + 2 * count + 1});
    }
  }
}

}  // namespace
}  // namespace aenv::cluster
