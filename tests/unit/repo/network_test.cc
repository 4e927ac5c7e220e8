#include "base/parallel.h"
#include "base/sha256.h"
#include "image/repo/registry_session.h"
#include "image/repo/repository.h"
#include "unit/repo/server.h"
#include "unit/support.h"

namespace aenv::repo {
namespace {

using test::expect_error;
using test::reply;
using test::reply_with_range;
using test::Request;
using test::Server;
using ::testing::HasSubstr;
using ::testing::Not;

const std::string kContent = "0123456789abcdefghij";
const Digest kDigest = sha256(kContent);

class Network : public ::testing::Test {
 protected:
  Network() {
    for (const char* name :
         {"http_proxy", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY", "REGISTRY_AUTH_FILE"}) {
      ::unsetenv(name);
    }
    ::setenv("DOCKER_CONFIG", scratch_.path().c_str(), 1);
  }

  void log_in(const Server& server, const std::string& fields) {
    write_file_atomically(scratch_ / "config.json",
                          R"({"auths":{")" + server.host() + R"(":{)" + fields + "}}}", Durability::kCrash);
  }

  std::unique_ptr<SharedRepository> open(const Server& server) {
    return open_repository(parse_reference(server.host() + "/app", options_, true).location, options_);
  }

  std::unique_ptr<SharedRepository> open_bucket(const Server& server) {
    ::setenv("AWS_ACCESS_KEY_ID", "key", 1);
    ::setenv("AWS_SECRET_ACCESS_KEY", "secret", 1);
    return open_repository({Location::Kind::kS3, "bucket", "", server.url(""), "here"}, options_);
  }

  static std::string read(Repository& repository, uint64_t offset, size_t size,
                          const TransferLimit& limit = {}) {
    std::string bytes(size, '\0');
    read_blob_range(repository, kDigest, offset, as_mutable_bytes(bytes), limit);
    return bytes;
  }

  static std::string challenge(const Server& tokens) {
    return reply(401, "", "WWW-Authenticate: Bearer realm=\"" + tokens.url("/token") + R"(",service="a b")");
  }

  test::Scratch scratch_;
  NetworkOptions options_{.retries = 1};
};

TEST_F(Network, ARedirectKeepsTheRangeAndDropsTheLogin) {
  Server storage([](Request& request) {
    return request.headers.contains("authorization") ? reply(400) : reply_with_range(request, kContent);
  });
  Server registry([&](Request& request) {
    if (!request.headers.contains("authorization")) return reply(401, "", "WWW-Authenticate: Basic realm=r");
    return request.target == "/moved" ? reply(307, "", "Location: " + storage.url("/b?sig=1"))
                                      : reply(302, "", "Location: /moved");
  });
  log_in(registry, R"("username":"u","password":"p")");
  EXPECT_EQ(read(*open(registry), 5, 3), "567");
  EXPECT_EQ(registry.requests().back().headers["authorization"], "Basic dTpw");
}

TEST_F(Network, ASignedUrlIsReusedUntilItExpires) {
  std::atomic<int> valid = 1;
  Server storage([&](Request& request) {
    return request.target.ends_with(std::to_string(valid)) ? reply_with_range(request, kContent) : reply(403);
  });
  Server registry([&](Request&) {
    return reply(307, "", fmt::format("Location: {}{}", storage.url("/?sig="), valid.load()));
  });
  const auto repository = open(registry);
  EXPECT_EQ(read(*repository, 0, 2), "01");
  EXPECT_EQ(read(*repository, 2, 2), "23");
  EXPECT_EQ(registry.requests().size(), 1);
  valid = 2;
  EXPECT_EQ(read(*repository, 4, 2), "45");
  EXPECT_EQ(registry.requests().size(), 2);
}

TEST_F(Network, BadRedirectsAreRefusedWithoutShowingSignatures) {
  Server loop([](Request&) { return reply(302, "", "Location: /again"); });
  expect_error(ErrorCode::kFailed, "redirects more than 10 times", [&] { open(loop)->manifest_named("v1"); });
  Server local([](Request&) { return reply(302, "", "Location: file:///nonexistent"); });
  expect_error(ErrorCode::kDamaged, "not an http or https URL", [&] { open(local)->manifest_named("v1"); });

  Server storage([](Request& request) { return reply(403, "no access to " + request.target); });
  Server registry([&](Request&) { return reply(307, "", "Location: " + storage.url("/?sig=SECRET")); });
  try {
    read(*open(registry), 0, 1);
    ADD_FAILURE();
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), AllOf(HasSubstr("403"), Not(HasSubstr("SECRET"))));
  }
}

TEST_F(Network, TokensManifestsAndBlobsAreAllRetried) {
  int calls = 0;
  Server tokens([&](Request&) {
    return calls++ == 0 ? reply(429, "slow down", "Retry-After: 1") : reply(200, R"({"token":"t"})");
  });
  int served = 0;
  Server registry([&](Request& request) {
    if (request.headers["authorization"] != "Bearer t") return challenge(tokens);
    if (served++ % 2 == 0) return reply(served == 1 ? 503 : 429, "<html>");
    return request.headers.contains("range") ? reply_with_range(request, kContent) : reply(200, "manifest");
  });
  const auto start = Clock::now();
  const auto repository = open(registry);
  EXPECT_EQ(repository->manifest_named("v1"), "manifest");
  EXPECT_GE(milliseconds_since(start), 1000);
  EXPECT_EQ(read(*repository, 1, 2), "12");
  EXPECT_EQ(tokens.requests().back().target, "/token?scope=repository%3Aapp%3Apull&service=a%20b");
}

TEST_F(Network, ARateLimitThatLastsIsWorthRetryingLater) {
  Server always([](Request&) { return reply(429, "no"); });
  expect_error(ErrorCode::kRetry, "rate limited", [&] { open(always)->manifest_named("v1"); });
  EXPECT_EQ(always.requests().size(), 2);
  Server for_hours([](Request&) { return reply(429, "", "Retry-After: 21600"); });
  expect_error(ErrorCode::kRetry, "try again in 21600 s", [&] { open(for_hours)->manifest_named("v1"); });
  EXPECT_EQ(for_hours.requests().size(), 1);
}

TEST_F(Network, ACutTransferGoesOnWhereItStopped) {
  Server registry([](Request& request) {
    const std::string whole = reply_with_range(request, kContent);
    return whole.substr(0, whole.find("\r\n\r\n") + 4 + 7);
  });
  EXPECT_EQ(read(*open(registry), 0, 20), kContent);
  ASSERT_EQ(registry.requests().size(), 3);
  EXPECT_EQ(registry.requests()[2].headers["range"], "bytes=14-19");
}

TEST_F(Network, AStoredBodyIsThatOfTheLastAttemptAlone) {
  const std::vector<std::string> replies = {reply(200, kContent + "never sent").substr(0, 80),
                                            reply(503, "an error's text"), reply(200, "short")};
  size_t attempt = 0;
  Server server([&](Request&) { return replies.at(std::min(attempt++, replies.size() - 1)); });
  std::string stored(100, '.');
  HttpRequest request{.url = server.url(), .store_body = [&](ByteView bytes, uint64_t offset_bytes) {
                        std::ranges::copy(bytes, as_mutable_bytes(stored).subspan(offset_bytes).begin());
                      }};
  options_.retries = 2;
  const HttpResponse response = HttpClient(options_).send(request);
  EXPECT_EQ(response.body, "");
  EXPECT_EQ(response.stored_bytes, 5);
  EXPECT_EQ(stored.substr(0, 10), "short56789");

  request.max_body_bytes = 4;
  expect_error(ErrorCode::kDamaged, "more than the limit", [&] { HttpClient(options_).send(request); });
}

TEST_F(Network, AServerThatIgnoresRangesStillGivesTheRightBytes) {
  Server registry([](Request&) { return reply(200, kContent); });
  EXPECT_EQ(read(*open(registry), 10, 3), "abc");
  EXPECT_EQ(open(registry)->blob_size(kDigest), 20);
  expect_error(ErrorCode::kDamaged, "5 bytes too few", [&] { read(*open(registry), 10, 15); });
}

TEST_F(Network, AWrongOrEmptyRangeIsNeverTakenForData) {
  Server shifted([](Request&) { return reply(206, "678", "Content-Range: bytes 6-8/20"); });
  expect_error(ErrorCode::kDamaged, "another range", [&] { read(*open(shifted), 5, 3); });
  Server empty([](Request&) { return reply(206, "", "Content-Range: bytes 5-7/20"); });
  expect_error(ErrorCode::kRetry, "3 bytes too few", [&] { read(*open(empty), 5, 3); });
}

TEST_F(Network, EveryWaitEnds) {
  Server silent([](Request&) { return ""; });
  expect_error(ErrorCode::kRetry, "timed out",
               [&] { read(*open(silent), 0, 1, {Deadline::after(Milliseconds(50))}); });
  std::stop_source stop;
  stop.request_stop();
  expect_error(ErrorCode::kRetry, "abort", [&] { read(*open(silent), 0, 1, {.stop = stop.get_token()}); });
  options_ = {.timeout = Milliseconds(1000), .retries = 0};
  expect_error(ErrorCode::kRetry, "too slow", [&] { open(silent)->manifest_named("v1"); });
}

TEST_F(Network, AnExpiredTokenIsRenewedOnceForAllThreads) {
  std::atomic<int> valid = 1;
  Server tokens(
      [&](Request&) { return reply(200, fmt::format(R"({{"access_token":"t{}"}})", valid.load())); });
  Server registry([&](Request& request) {
    if (request.headers["authorization"] != fmt::format("Bearer t{}", valid.load())) return challenge(tokens);
    return reply_with_range(request, kContent);
  });
  const auto repository = open(registry);
  for (const size_t round : {1, 2}) {
    valid = static_cast<int>(round);
    for_each_in_parallel(8, 8, [&](size_t i, const std::stop_token&) {
      EXPECT_EQ(read(*repository, i, 1), kContent.substr(i, 1));
    });
    EXPECT_EQ(tokens.requests().size(), round);
  }
}

TEST_F(Network, ATokenThatExpiresDuringATransferRepeatsNoBytes) {
  std::atomic<int> valid = 1;
  Server tokens([&](Request&) { return reply(200, fmt::format(R"({{"token":"t{}"}})", valid.load())); });
  Server registry([&](Request& request) {
    if (request.headers["authorization"] != fmt::format("Bearer t{}", valid.load())) return challenge(tokens);
    ++valid;
    const std::string whole = reply_with_range(request, kContent);
    return whole.substr(0, whole.find("\r\n\r\n") + 4 + 12);
  });
  EXPECT_EQ(read(*open(registry), 0, 20), kContent);
}

TEST_F(Network, AnIdentityTokenIsExchangedByPost) {
  Server tokens([](Request&) { return reply(200, R"({"access_token":"t"})"); });
  Server registry([&](Request& request) {
    return request.headers["authorization"] == "Bearer t" ? reply(200, "m") : challenge(tokens);
  });
  log_in(registry, R"("identitytoken":"a&b")");
  EXPECT_EQ(open(registry)->manifest_named("v1"), "m");
  EXPECT_EQ(tokens.requests().at(0).method, "POST");
  EXPECT_THAT(tokens.requests().at(0).body,
              HasSubstr("grant_type=refresh_token&client_id=aenv&refresh_token=a%26b"));
}

TEST_F(Network, ATokenCannotAddHeaders) {
  Server tokens([](Request&) { return reply(200, R"({"token":"t\r\nX-Evil: 1"})"); });
  Server registry([&](Request&) { return challenge(tokens); });
  expect_error(ErrorCode::kDamaged, "line break", [&] { open(registry)->manifest_named("v1"); });
}

TEST_F(Network, AManifestIsBoundedAndChecked) {
  Server huge([](Request&) { return reply(200, std::string(kMaxManifestBytes + 1, ' ')); });
  expect_error(ErrorCode::kDamaged, "more than the limit", [&] { open(huge)->manifest_named("v1"); });
  Server wrong([](Request&) { return reply(200, "other", "Docker-Content-Digest: " + kDigest.to_string()); });
  expect_error(ErrorCode::kDamaged, "has the digest", [&] { open(wrong)->manifest_named("v1"); });
}

TEST_F(Network, TheProxyOfTheEnvironmentIsUsed) {
  Server registry([](Request&) { return reply(200, "direct"); });
  Server proxy([](Request& request) { return reply(200, request.target); });
  ::setenv("http_proxy", proxy.url().c_str(), 1);
  const ScopeExit restore([] { ::unsetenv("http_proxy"); });
  EXPECT_EQ(open(registry)->manifest_named("v1"), registry.url("/v2/app/manifests/v1"));
  ::setenv("no_proxy", "127.0.0.1", 1);
  EXPECT_EQ(open(registry)->manifest_named("v1"), "direct");
}

TEST_F(Network, AProxyThatWantsALoginIsNotTakenForTheRegistry) {
  Server registry([](Request&) { return reply(200, "direct"); });
  Server proxy([](Request&) { return reply(407, ""); });
  ::setenv("http_proxy", proxy.url().c_str(), 1);
  const ScopeExit restore([] { ::unsetenv("http_proxy"); });
  expect_error(ErrorCode::kFailed, "status 407; check http_proxy",
               [&] { open(registry)->manifest_named("v1"); });
}

TEST_F(Network, TagsAreListedPageByPage) {
  Server registry([](Request& request) {
    if (request.target.ends_with("last=b")) return reply(200, R"({"tags":["c"]})");
    return reply(200, R"({"tags":["b","a"]})", R"(Link: </v2/app/tags/list?last=b>; rel="next")");
  });
  EXPECT_THAT(open(registry)->list_names(), ::testing::ElementsAre("a", "b", "c"));
}

TEST_F(Network, ASpoiltUploadStartsAfresh) {
  int opened = 0;
  Server registry([&](Request& request) {
    if (request.method == "POST")
      return reply(202, "", fmt::format("Location: /upload/{}?state=x", ++opened));
    return reply(opened == 1 ? 404 : 201);
  });
  const UniqueFd file = make_memory_file("blob", as_bytes(kContent));
  open(registry)->start_upload()->put_blob({"", kDigest, kContent.size()}, file.get());
  EXPECT_EQ(registry.requests().back().target, "/upload/2?state=x&digest=sha256%3A" + kDigest.hex());
  EXPECT_EQ(registry.requests().back().body, kContent);
}

TEST_F(Network, AMultipartUploadThatFailsUnderStatus200IsAborted) {
  Server s3([](Request& request) {
    if (request.target.ends_with("aenv-repository")) return reply(200, "1\n");
    if (request.target.ends_with("?uploads=")) {
      return reply(
          200, "<InitiateMultipartUploadResult><UploadId>a&amp;b</UploadId></InitiateMultipartUploadResult>");
    }
    return reply(200, request.method == "POST" ? "\n<Error><Code>InternalError</Code></Error>" : "",
                 "ETag: e");
  });
  const UniqueFd file = make_memory_file("blob", as_bytes(std::string(17 * kMiB, 'x')));
  const auto bucket = open_bucket(s3);
  expect_error(ErrorCode::kRetry, "InternalError", [&] {
    bucket->start_upload()->put_blob({"", kDigest, 17 * kMiB}, file.get());
  });
  EXPECT_EQ(s3.requests().back().method, "DELETE");
  EXPECT_THAT(s3.requests().back().target, ::testing::EndsWith("?uploadId=a%26b"));
}

TEST_F(Network, ABucketInAnotherRegionSaysWhich) {
  Server s3([](Request&) { return reply(301, "", "x-amz-bucket-region: there"); });
  expect_error(ErrorCode::kFailed, "is in there, not here; set AWS_REGION",
               [&] { open_bucket(s3)->manifest_named("v1"); });
}

TEST(Challenge, ParametersMayBeQuotedOrBare) {
  Challenge parsed = Challenge::parse(R"(BEARER Realm="a,\"b", service=c, scope="repository:x:pull,push")");
  EXPECT_EQ(parsed.scheme, "bearer");
  EXPECT_EQ(parsed.parameters["realm"], "a,\"b");
  EXPECT_EQ(parsed.parameters["service"], "c");
  EXPECT_EQ(parsed.parameters["scope"], "repository:x:pull,push");
}

}  // namespace
}  // namespace aenv::repo
