#include "image/repo/guard.h"

#include "base/sha256.h"
#include "image/repo/http.h"
#include "image/repo/proxy.h"
#include "image/repo/repository.h"
#include "unit/repo/server.h"
#include "unit/support.h"

namespace aenv::repo {
namespace {

using test::expect_error;
using test::reply;
using test::Request;
using test::Server;

constexpr const char* kDenial = "the network policy denies";

std::string port_of(const Server& server) { return server.host().substr(server.host().find(':') + 1); }

class Guard : public ::testing::Test {
 protected:
  void set_policy(const std::vector<std::string>& allow, const std::vector<std::string>& deny = {}) {
    options_.guard = std::make_shared<const ConnectionGuard>(net::Policy::parse(allow, deny));
  }
  HttpResponse get(const std::string& url) { return HttpClient(options_).send({.url = url}); }
  Location location_of(const Server& registry) {
    return parse_reference(registry.host() + "/app", options_, true).location;
  }
  std::string manifest_from(const Server& registry) {
    return open_repository(location_of(registry), options_)->manifest_named("v1");
  }

  Server inner_{[](Request&) { return reply(200, "inner"); }};
  NetworkOptions options_{.retries = 0, .environment = Environment(std::vector<std::string>())};
};

TEST_F(Guard, NoSpellingOfTheHostIsReachedByDefault) {
  set_policy({});
  for (const char* host : {"127.0.0.1", "localhost", "LOCALHOST", "2130706433", "0x7f.1",
                           "[::ffff:127.0.0.1]", "0.0.0.0", "name@127.0.0.1"}) {
    SCOPED_TRACE(host);
    expect_error(ErrorCode::kDenied, kDenial,
                 [&] { get(fmt::format("http://{}:{}/", host, port_of(inner_))); });
  }
  EXPECT_TRUE(inner_.requests().empty());
  set_policy({"host:" + port_of(inner_)});
  EXPECT_EQ(get("http://localhost:" + port_of(inner_)).body, "inner");
}

TEST_F(Guard, ALimitNarrowsThePolicyAndOpensNothing) {
  const net::Policy open = net::Policy::parse({"host"}, {});
  options_.guard = std::make_shared<const ConnectionGuard>(net::Policy(), std::vector{open});
  expect_error(ErrorCode::kDenied, kDenial, [&] { get(inner_.url()); });
  options_.guard =
      std::make_shared<const ConnectionGuard>(open, std::vector{net::Policy::parse({}, {"all"})});
  expect_error(ErrorCode::kDenied, kDenial, [&] { get(inner_.url()); });
}

TEST(GuardNames, ANameIsLookedUpOnlyIfAGuestCouldLookItUp) {
  const ConnectionGuard guard(net::Policy::parse({}, {"denied.test"}));
  EXPECT_TRUE(guard.may_look_up("other.test"));
  EXPECT_FALSE(guard.may_look_up("denied.test."));
  EXPECT_FALSE(
      guard.may_look_up("\xef\xbd\x84"
                        "enied.test"));  // with a full-width "d"
}

TEST_F(Guard, RedirectsTokenServersAndUploadLocationsAreChecked) {
  Server registry([&](Request& request) {
    if (request.method == "POST") return reply(202, "", "Location: " + inner_.url());
    if (request.target.ends_with("/v1")) return reply(307, "", "Location: " + inner_.url());
    if (request.target.ends_with("/file")) return reply(307, "", "Location: file:///dev/null");
    return reply(401, "", "WWW-Authenticate: Bearer realm=\"" + inner_.url() + "\"");
  });
  set_policy({"host:" + port_of(registry)});
  const auto repository = open_repository(location_of(registry), options_);
  expect_error(ErrorCode::kDenied, "allowed-registries", [&] { repository->manifest_named("v1"); });
  expect_error(ErrorCode::kDenied, kDenial, [&] { repository->manifest_named("v2"); });
  expect_error(ErrorCode::kDamaged, "not an http", [&] { repository->manifest_named("file"); });
  const UniqueFd blob = make_memory_file("blob", as_bytes("x"));
  expect_error(ErrorCode::kDenied, kDenial, [&] {
    repository->start_upload()->put_blob({.digest = sha256("x"), .size_bytes = 1}, blob.get());
  });
  EXPECT_TRUE(inner_.requests().empty());
}

TEST_F(Guard, AStoredLocationKeepsItsGuard) {
  set_policy({});
  const std::string stored = location_of(inner_).encode();
  options_.guard = nullptr;
  expect_error(ErrorCode::kDenied, kDenial,
               [&] { open_repository(Location::decode(stored), options_)->blob_size(sha256("x")); });
  EXPECT_TRUE(inner_.requests().empty());
}

TEST_F(Guard, TheOperatorsRegistriesAndMirrorsStayReachable) {
  set_policy({}, {"all"});
  Server registry([](Request&) { return reply(200, "origin"); });
  options_.allowed_registries = {registry.host()};
  EXPECT_EQ(manifest_from(registry), "origin");
  options_.allowed_registries.clear();
  options_.registry_mirrors = {registry.host() + "=" + inner_.url()};
  EXPECT_EQ(manifest_from(registry), "inner");
}

TEST_F(Guard, AnAllowedRegistryLeadsOnlyToPrivateServersThatAreAllowedToo) {
  set_policy({});
  Server registry([&](Request& request) {
    if (request.target.ends_with("/v1")) return reply(307, "", "Location: " + inner_.url());
    return reply(401, "", "WWW-Authenticate: Bearer realm=\"" + inner_.url() + "\"");
  });
  options_.allowed_registries = {"http://" + registry.host() + "/app"};
  expect_error(ErrorCode::kDenied, kDenial, [&] { manifest_from(registry); });
  expect_error(ErrorCode::kDenied, kDenial,
               [&] { open_repository(location_of(registry), options_)->manifest_named("v2"); });
  EXPECT_TRUE(inner_.requests().empty());
  options_.allowed_registries.push_back(inner_.host());
  EXPECT_EQ(manifest_from(registry), "inner");
}

// Nothing is sent to these addresses: the guard is only asked about them.
TEST(GuardRegistries, AllowedOnesOpenThemselvesAndThePublicInternet) {
  const ConnectionGuard guard = ConnectionGuard::decode(ConnectionGuard(net::Policy::parse({}, {"all"}))
                                                            .with_registries({"corp.test", "[fd00::1]:5000"})
                                                            .encode());
  const auto permits = [&](const char* host, const char* address, uint16_t port) {
    return guard.may_look_up(host) && guard.permits(host, {net::Address::parse(address).value(), port});
  };
  EXPECT_TRUE(permits("CORP.test", "10.0.0.1", 443));
  EXPECT_TRUE(permits("fd00::1", "fd00::1", 5000));
  EXPECT_TRUE(permits("blobs.test", "203.0.113.5", 443));
  EXPECT_FALSE(permits("corp.test", "10.0.0.1", 22));
  EXPECT_FALSE(permits("blobs.test", "10.0.0.1", 443));
}

// Nothing is sent to these addresses either.
TEST(GuardAddresses, IPv6NeedsARuleOfTheOperators) {
  const auto permits = [](const ConnectionGuard& guard, const char* host, const char* address) {
    return guard.permits_directly(host, {net::Address::parse(address).value(), 443});
  };
  const net::Policy named = net::Policy::parse({"public", "six.test", "2001:db8:1::/48"}, {});
  for (const ConnectionGuard& guard :
       {ConnectionGuard(net::Policy()), ConnectionGuard(net::Policy(), {named})}) {
    EXPECT_TRUE(permits(guard, "six.test", "203.0.113.5"));
    EXPECT_FALSE(permits(guard, "six.test", "2001:db8::5"));
    EXPECT_FALSE(permits(guard, "2001:db8:1::5", "2001:db8:1::5"));
  }
  EXPECT_TRUE(permits(ConnectionGuard(named), "six.test", "2001:db8::5"));
  EXPECT_TRUE(permits(ConnectionGuard(named), "2001:db8:1::5", "2001:db8:1::5"));
  EXPECT_FALSE(permits(ConnectionGuard(named), "other.test", "2001:db8::5"));
}

TEST_F(Guard, AProxyIsNoWayAroundIt) {
  Server proxy([](Request& request) { return reply(request.method == "CONNECT" ? 403 : 200, "proxied"); });
  options_.environment = Environment({"all_proxy=" + proxy.url()});
  set_policy({});
  expect_error(ErrorCode::kDenied, kDenial, [&] { get(inner_.url()); });
  expect_error(ErrorCode::kDenied, kDenial, [&] { get("https://localhost:" + port_of(inner_)); });
  EXPECT_TRUE(proxy.requests().empty());

  // The proxy itself needs no rule, and for plain HTTP it is given the address that was checked.
  set_policy({"host:" + port_of(inner_)});
  EXPECT_EQ(get(inner_.url()).body, "proxied");
  expect_error(ErrorCode::kFailed, "the proxy refuses", [&] { get("http://localhost:" + port_of(inner_)); });
  EXPECT_THAT(proxy.requests().back().target, ::testing::AnyOf(inner_.host(), "[::1]:" + port_of(inner_)));
}

TEST(Proxy, NoProxyCoversDomainsAddressesAndRanges) {
  const Environment environment(
      {"http_proxy=plain", "HTTPS_PROXY=secure", "NO_PROXY=.Corp.test, 10.0.0.0/8 ::1,1.2.3.4/99"});
  const auto proxy = [&](const char* url) { return proxy_for(UrlParts::parse(url), environment); };
  for (const char* url : {"http://corp.test", "https://a.corp.test.:1/", "http://10.1.2.3", "http://[::1]:5"})
    EXPECT_EQ(proxy(url), "") << url;
  EXPECT_EQ(proxy("http://notcorp.test"), "plain");
  EXPECT_EQ(proxy("https://11.0.0.1"), "secure");
}

}  // namespace
}  // namespace aenv::repo
