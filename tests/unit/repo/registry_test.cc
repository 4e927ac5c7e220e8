// What hosted registries do, and docker-registry cannot be made to.
#include <atomic>
#include <set>

#include "base/base64.h"
#include "base/sha256.h"
#include "image/repo/registry_upload.h"
#include "image/repo/repository.h"
#include "unit/repo/server.h"
#include "unit/support.h"

namespace aenv::repo {
namespace {

using test::expect_error;
using test::reply;
using test::Request;
using test::Server;
using ::testing::ElementsAre;

constexpr const char* kUnknown = R"({"errors":[{"message":"unknown"}]})";
const std::string kBlobContent = "0123456789abcdefghij";

// The tags and blobs of a registry, with a choice of what it lets a client delete.
struct Tags {
  enum class Deletes { kByTag, kByDigest, kNothing, kPretends };

  std::string serve(const Request& request) {
    const std::string last = request.target.substr(request.target.rfind('/') + 1);
    if (last == "list") {
      std::vector<std::string> names;
      for (const auto& entry : manifests) names.push_back('"' + entry.first + '"');
      return reply(200, R"({"tags":[)" + join(names, ",") + "]}");
    }
    if (request.method == "POST") return reply(202, "", "Location: /upload");
    if (last.starts_with("upload")) {
      blobs.insert(sha256(request.body).to_string());
      return reply(201);
    }
    if (request.target.find("/blobs/") != std::string::npos) return reply(blobs.contains(last) ? 200 : 404);
    if (request.method == "PUT") {
      manifests[last] = request.body;
      return reply(201);
    }
    if (request.method == "DELETE") return remove(last);
    const auto found = manifests.find(last);
    const bool has_body = request.method != "HEAD";
    if (found == manifests.end()) return reply(404, has_body ? kUnknown : "");
    return reply(200, has_body ? found->second : "",
                 "Docker-Content-Digest: " + sha256(found->second).to_string());
  }

  std::string remove(const std::string& what) {
    if (deletes == Deletes::kPretends) return reply(202);
    if (deletes != (what.starts_with("sha256:") ? Deletes::kByDigest : Deletes::kByTag)) return reply(405);
    std::erase_if(manifests, [&](const auto& entry) {
      return entry.first == what || sha256(entry.second).to_string() == what;
    });
    return reply(202);
  }

  Deletes deletes = Deletes::kByTag;
  std::map<std::string, std::string> manifests{{"going", "shared"}, {"staying", "shared"}};
  std::set<std::string> blobs;
};

class Registries : public ::testing::Test {
 protected:
  void write(const std::string& name, const std::string& text, mode_t mode = 0600) {
    write_file_atomically(scratch_ / name, text, Durability::kCrash, mode);
  }

  // A credential helper that gives the password in the file "password".
  void use_helper() {
    write("config.json", R"({"credsStore":"test"})");
    write("docker-credential-test",
          "#!/bin/sh\nprintf '{\"Username\":\"u\",\"Secret\":\"%s\"}' \"$(cat \"$DOCKER_CONFIG/password\")\"",
          0700);
  }

  std::unique_ptr<SharedRepository> open(const Server& server) {
    return open_repository(parse_reference(server.host() + "/app", options_, true).location, options_);
  }

  void upload(const Server& server) {
    RegistrySession session(server.url(""), server.host(), "app", options_);
    RegistryUpload(session, {.usual_bytes = 8, .small_bytes = 4})
        .put_blob({"", sha256(kBlobContent), kBlobContent.size()},
                  make_memory_file("blob", as_bytes(kBlobContent)).get());
  }

  test::Scratch scratch_;
  NetworkOptions options_{
      .retries = 1,
      .environment = Environment({"DOCKER_CONFIG=" + scratch_.path().native(),
                                  "PATH=" + scratch_.path().native() + ":/usr/bin:/bin"})};
};

TEST_F(Registries, APasswordThatIsRefusedWith403AndNoChallengeIsFetchedAgain) {
  use_helper();
  std::atomic<int> valid = 0;
  Server ecr([&](Request& request) {
    if (!request.headers.contains("authorization")) return reply(401, "", "WWW-Authenticate: Basic realm=r");
    return request.headers["authorization"] == "Basic " + to_base64(fmt::format("u:{}", valid.load()))
               ? reply(200, "m")
               : reply(403);
  });
  const auto repository = open(ecr);
  for (const int round : {1, 2}) {
    valid = round;
    write("password", std::to_string(round));
    EXPECT_EQ(repository->manifest_named("v1"), "m");
  }
  valid = 3;
  expect_error(ErrorCode::kFailed, "denied with the login from docker-credential-test",
               [&] { repository->manifest_named("v1"); });
}

TEST_F(Registries, ANewTokenIsAskedForWithTheHelpersNewPassword) {
  use_helper();
  std::atomic<int> valid = 0;
  Server tokens([&](Request& request) {
    const bool known =
        request.headers["authorization"] == "Basic " + to_base64(fmt::format("u:{}", valid.load()));
    return known ? reply(200, fmt::format(R"({{"token":"t{}"}})", valid.load())) : reply(401);
  });
  Server registry([&](Request& request) {
    if (request.headers["authorization"] == fmt::format("Bearer t{}", valid.load())) return reply(200, "m");
    return valid == 3 ? reply(403)
                      : reply(401, "", "WWW-Authenticate: Bearer realm=\"" + tokens.url() + "\"");
  });
  const auto repository = open(registry);
  for (const int round : {1, 2, 3}) {
    valid = round;
    write("password", std::to_string(round));
    EXPECT_EQ(repository->manifest_named("v1"), "m");
  }
}

TEST_F(Registries, AHelperThatHangsIsWorthRetrying) {
  use_helper();
  write("docker-credential-test", "#!/bin/sh\nexec sleep 600", 0700);
  std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(find_login("a.test", "app", options_.environment, {.stop = stop.get_token()}).may_come_later);
}

TEST_F(Registries, TheLoginOfTheNarrowestNamespaceIsTaken) {
  write("config.json", R"({"auths":{"a.test/team":{"username":"team"},"a.test/team/app":{"username":"app"},)"
                       R"("https://a.test/v1/":{"username":"host"},"b.test/team":{"username":"other"}}})");
  const auto user = [&](const char* registry, const char* repository) {
    return find_login(registry, repository, options_.environment, {}).user;
  };
  EXPECT_EQ(user("a.test", "team/app"), "app");
  EXPECT_EQ(user("a.test", "team/application"), "team");
  EXPECT_EQ(user("a.test", "teams/app"), "host");
  EXPECT_EQ(user("b.test", "rivals/app"), "");
}

TEST_F(Registries, ANameGoesAloneWhateverTheRegistryDeletes) {
  using enum Tags::Deletes;
  for (const Tags::Deletes deletes : {kByTag, kByDigest, kNothing, kPretends}) {
    Tags tags{deletes};
    for (int i = 0; i < 30; ++i) tags.manifests[fmt::format("z{}", i)] = "other";
    Server registry([&](Request& request) { return tags.serve(request); });
    const auto repository = open(registry);
    repository->remove_name("going");
    EXPECT_LT(registry.requests().size(), 15);
    EXPECT_EQ(repository->manifest_named("staying"), "shared");
    EXPECT_THAT(repository->list_names(),
                ::testing::AllOf(::testing::SizeIs(31), ::testing::Not(::testing::Contains("going"))));
    expect_error(ErrorCode::kNotFound, "", [&] { repository->manifest_named("going"); });
    expect_error(ErrorCode::kNotFound, "no such name", [&] { repository->remove_name("going"); });
    repository->start_upload()->commit("going", "back");
    EXPECT_EQ(repository->manifest_named("going"), "back");
  }
}

TEST_F(Registries, ANameThatCannotBeRemovedIsNotCalledGone) {
  Tags tags{Tags::Deletes::kNothing};
  Server registry(
      [&](Request& request) { return request.method == "PUT" ? reply(404, kUnknown) : tags.serve(request); });
  expect_error(ErrorCode::kFailed, "neither deleted the tag nor",
               [&] { open(registry)->remove_name("going"); });
}

TEST_F(Registries, DeletingAsksOnlyForTheActionsThatTheChallengeNames) {
  for (const std::string needed : {"push", "delete"}) {
    Server tokens([&](Request& request) {
      const bool asks_to_delete = request.target.find("delete") != std::string::npos;
      if (asks_to_delete && needed != "delete") return reply(400);  // as Quay does
      return reply(200, asks_to_delete ? R"({"token":"delete"})" : R"({"token":"push"})");
    });
    Tags tags;
    Server registry([&](Request& request) {
      const std::string action = request.method == "DELETE" ? needed : "pull";
      if (request.headers["authorization"].starts_with(action == "pull" ? "Bearer" : "Bearer " + action))
        return tags.serve(request);
      return reply(401, "",
                   fmt::format(R"(WWW-Authenticate: Bearer realm="{}",scope="repository:app:{}")",
                               tokens.url(), action));
    });
    open(registry)->remove_name("going");
    EXPECT_THAT(open(registry)->list_names(), ElementsAre("staying"));
    for (const Request& request : registry.requests()) EXPECT_NE(request.method, "PUT");
  }
}

TEST_F(Registries, OnlyItsOwn404MeansThatSomethingIsMissing) {
  Server balancer(
      [](Request& request) { return reply(404, request.method == "HEAD" ? "" : "default backend"); });
  expect_error(ErrorCode::kRetry, "no registry answers", [&] { open(balancer)->manifest_named("v1"); });
  expect_error(ErrorCode::kRetry, "no registry answers", [&] { open(balancer)->remove_name("v1"); });
  Server redirecting([&](Request&) { return reply(307, "", "Location: " + balancer.url()); });
  expect_error(ErrorCode::kFailed, "redirects to", [&] { open(redirecting)->blob_size(sha256("")); });
  Server terse([](Request& request) { return reply(request.target == "/v2/" ? 200 : 404); });
  expect_error(ErrorCode::kNotFound, "404", [&] { open(terse)->manifest_named("v1"); });
  Server broken_off([](Request& request) {
    return request.target == "/more" ? reply(404, kUnknown)
                                     : reply(200, R"({"tags":["a"]})", R"(Link: </more>; rel="next")");
  });
  expect_error(ErrorCode::kFailed, "breaks off", [&] { open(broken_off)->list_names(); });
}

TEST_F(Registries, EndlessRepliesAreCutOff) {
  int pages = 0;
  Server paging([&](Request&) {
    return reply(200, R"({"tags":["a"]})", fmt::format(R"(Link: </{}>; rel="next")", ++pages));
  });
  expect_error(ErrorCode::kDamaged, "does not end", [&] { open(paging)->list_names(); });
  Server wordy([](Request&) {
    return reply(200, "m", join(std::vector(10, "A: " + std::string(28 * kKiB, 'a')), "\r\n"));
  });
  expect_error(ErrorCode::kDamaged, "bytes of headers", [&] { open(wordy)->manifest_named("v1"); });
}

TEST_F(Registries, ChunksShrinkToTheLimitAndGoOnAfterACut) {
  std::string received;
  bool cut = false;
  std::atomic<bool> stored = false;
  Server registry([&](Request& request) -> std::string {
    if (request.method == "POST") received.clear();
    if (request.body.size() > 4) return reply(413);
    if (request.method == "PATCH" && received.size() == 8 && !std::exchange(cut, true)) {
      received += request.body.substr(0, 2);
      return "HTTP/1.1 202 X\r\nContent-Length: 9\r\n\r\n";
    }
    received += request.body;
    if (request.method == "PUT") stored = received == kBlobContent;
    return reply(202, "",
                 fmt::format("Location: /upload\r\nRange: 0-{}", std::max<size_t>(received.size(), 1) - 1));
  });
  upload(registry);
  EXPECT_TRUE(stored);
}

TEST_F(Registries, ARegistryThatTakesNoChunksGetsTheBlobWhole) {
  Server registry(
      [](Request& request) { return reply(request.method == "PATCH" ? 405 : 202, "", "Location: /upload"); });
  upload(registry);
  EXPECT_EQ(registry.requests().back().body, kBlobContent);
}

}  // namespace
}  // namespace aenv::repo
