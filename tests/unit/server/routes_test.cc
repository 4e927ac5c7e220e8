// The table of routes that nodes and gateways share.

#include <set>

#include "base/socket.h"
#include "server/node/router.h"
#include "unit/support.h"

namespace aenv::server {
namespace {

Routes every_row() {
  Routes rows;
  for (const auto part :
       {member_routes, node_routes, peer_routes, build_routes, sandbox_routes, start_routes, template_routes,
        usage_routes, volume_routes, volume_file_routes, native::build_routes, native::record_routes,
        native::start_routes, native::vm_routes})
    std::ranges::copy(part(), std::back_inserter(rows));
  return rows;
}

std::string title_of(const Route& row) { return fmt::format("{} {}", row.method, row.pattern); }

RouteMatch match_request(std::string_view method, std::string_view target) {
  const auto sockets = make_socket_pair();
  const auto stream = http::Stream::to_client(sockets.first.get(), nullptr);
  http::MessageReader reader(*stream, http::MessageReader::Kind::kRequests);
  Exchange exchange(*stream, reader, {std::string(method), std::string(target)}, Milliseconds(0));
  return find_route(exchange);
}

TEST(RouteTable, NoTwoRowsHaveTheSameMethodAndPattern) {
  std::set<std::string> titles;
  for (const Route& row : every_row()) EXPECT_TRUE(titles.insert(title_of(row)).second) << title_of(row);
}

TEST(RouteTable, NoRowIsMissingOrHiddenByAnEarlierOne) {
  for (const Route& row : every_row()) {
    std::string path;
    Parameters parameters;
    for (const char letter : row.pattern) {
      if (letter == '*') parameters.push_back(fmt::format("word{}", parameters.size()));
      path += letter == '*' ? parameters.back() : std::string(1, letter);
    }
    const RouteMatch match = match_request(row.method, path);
    ASSERT_NE(match.route, nullptr) << title_of(row);
    EXPECT_EQ(title_of(*match.route), title_of(row));
    EXPECT_EQ(match.route->handler, row.handler) << title_of(row);
    EXPECT_EQ(match.parameters, parameters) << title_of(row);
  }
}

TEST(RouteTable, ARowThatIsRoutedByAParameterHasOne) {
  const std::set by_parameter{Routing::kNamedNode, Routing::kOwner, Routing::kOwnerOrCluster,
                              Routing::kVolumeHolder};
  for (const Route& row : every_row()) {
    if (by_parameter.contains(row.routing)) EXPECT_THAT(title_of(row), testing::HasSubstr("/*"));
  }
}

TEST(RouteTable, ARowAboutOneVmGoesToItsOwner) {
  for (const Route& row : every_row()) {
    for (const char* prefix : {"/sandboxes/*", "/v2/sandboxes/*", "/aenv/vms/*"}) {
      if (!row.pattern.starts_with(prefix)) continue;
      const bool is_removal = row.method == "DELETE" && row.pattern == prefix;
      EXPECT_EQ(row.routing, is_removal ? Routing::kOwnerOrCluster : Routing::kOwner) << title_of(row);
    }
  }
}

// The handlers of uploads and of a volume's files check tokens of their own.
TEST(RouteTable, OnlyProbesAndRowsWithTheirOwnTokensNeedNoKey) {
  std::set<std::string_view> open;
  for (const Route& row : every_row()) {
    if (row.access == Access::kOpen) open.insert(row.pattern);
    EXPECT_EQ(row.access == Access::kMember, row.pattern.starts_with("/cluster/")) << title_of(row);
  }
  EXPECT_THAT(open, testing::UnorderedElementsAre("/health", "/ready", "/uploads/*", "/volumecontent/*/dir",
                                                  "/volumecontent/*/file", "/volumecontent/*/path"));
}

TEST(RouteTable, AParameterIsOneWholeDecodedSegment) {
  EXPECT_THAT(match_request("GET", "/templates/team%2Fapp?limit=1").parameters,
              testing::ElementsAre("team/app"));
  EXPECT_EQ(match_request("GET", "/sandboxes/").route, nullptr);
  EXPECT_EQ(match_request("GET", "/sandboxes/a/b").route, nullptr);
}

TEST(RouteTable, AWrongMethodIsToldFromAnUnknownPath) {
  const RouteMatch wrong = match_request("PUT", "/sandboxes/abc");
  EXPECT_EQ(wrong.route, nullptr);
  EXPECT_THAT(wrong.other_methods, testing::UnorderedElementsAre("GET", "DELETE"));
  EXPECT_THAT(match_request("GET", "/nothing").other_methods, testing::IsEmpty());
}

}  // namespace
}  // namespace aenv::server
