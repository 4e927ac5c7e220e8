// Every service here is a server on loopback. No test gives the code an address of a real one.
#include "image/repo/aws_credentials.h"

#include <atomic>

#include "base/parallel.h"
#include "image/repo/aws_key_chain.h"
#include "image/repo/object_store.h"
#include "image/repo/repository.h"
#include "unit/repo/server.h"
#include "unit/support.h"

namespace aenv::repo {
namespace {

using test::expect_error;
using test::reply;
using test::Request;
using test::Server;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kFarOff = "2100-01-01T00:00:00Z";

std::string json_key(const std::string& id, const std::string& expires = kFarOff) {
  return fmt::format(
      R"({{"Version":1,"AccessKeyId":"{0}","SecretAccessKey":"SECRET","Token":"token-{0}","Expiration":"{1}"}})",
      id, expires);
}

std::string sts_answer(const Request& request, const std::string& id) {
  const bool is_web = request.body.find("WithWebIdentity") != std::string::npos;
  return reply(200,
               fmt::format("<{0}Response><{0}Result><Credentials><AccessKeyId>{1}</AccessKeyId>"
                           "<SecretAccessKey>SECRET</SecretAccessKey><SessionToken>token-{1}</SessionToken>"
                           "<Expiration>{2}</Expiration></Credentials></{0}Result></{0}Response>",
                           is_web ? "AssumeRoleWithWebIdentity" : "AssumeRole", id, kFarOff));
}

std::string sts_error(int status, const std::string& code) {
  return reply(status, "<ErrorResponse><Error><Code>" + code + "</Code></Error></ErrorResponse>");
}

// As EC2 answers when it demands IMDSv2.
std::string metadata_answer(Request& request, const std::string& id) {
  if (request.method == "PUT") return reply(200, "session");
  if (request.headers["x-aws-ec2-metadata-token"] != "session") return reply(401);
  const std::string folder = "/latest/meta-data/iam/security-credentials/";
  if (request.target == folder) return reply(200, "a+role\n");
  return request.target == folder + "a+role" ? reply(200, json_key(id)) : reply(404);
}

class AwsKeys : public ::testing::Test {
 protected:
  void write(const std::string& name, const std::string& text, mode_t mode = 0600) {
    write_file_atomically(scratch_ / name, text, Durability::kCrash, mode);
  }
  [[nodiscard]] std::string path(const std::string& name) const { return scratch_ / name; }

  // Unless a test names a server for STS, a request for it would go to a closed port.
  [[nodiscard]] NetworkOptions options(std::vector<std::string> variables = {}) const {
    variables.insert(variables.end(),
                     {"HOME=" + path(""), "PATH=" + path("") + ":/usr/bin:/bin",
                      "AWS_CONFIG_FILE=" + path("config"), "AWS_ENDPOINT_URL_STS=http://127.0.0.1:1"});
    return {.retries = 1, .environment = Environment(std::move(variables))};
  }

  [[nodiscard]] AwsCredentials credentials(std::vector<std::string> variables = {},
                                           const std::string& usual_url = "") const {
    const NetworkOptions all = options(std::move(variables));
    return {AwsProfile::load(all.environment), all, usual_url};
  }
  [[nodiscard]] AwsKey key(std::vector<std::string> variables = {}) const {
    return credentials(std::move(variables)).current({});
  }

  [[nodiscard]] std::unique_ptr<ObjectStore> bucket(std::vector<std::string> variables = {}) const {
    return open_bucket({Location::Kind::kS3, "bucket", "", s3_.url(""), "here"},
                       options(std::move(variables)));
  }
  [[nodiscard]] std::string valid_id() const { return fmt::format("key{}", generation_.load()); }

  // Reads with one key, and then with the next after `rotate` has been called.
  void expect_renewal(
      std::vector<std::string> variables, const std::function<void()>& rotate = [] {}) {
    rotate();
    const auto store = bucket(std::move(variables));
    EXPECT_EQ(store->get("a", kKiB), "abc");
    ++generation_;
    rotate();
    EXPECT_EQ(store->get("a", kKiB), "abc");
    ++generation_;
    rotate();
    EXPECT_EQ(store->size_of("a"), 3);
  }

  void use_process() {
    write("config", "[default]\ncredential_process = echo >>\"$HOME/runs\"; cat \"$HOME/key\"\n");
  }
  [[nodiscard]] size_t process_runs() const { return read_file(path("runs")).size(); }

  test::Scratch scratch_;
  std::atomic<int> generation_ = 1;
  Server s3_{[this](Request& request) {
    if (request.headers["authorization"].find("Credential=" + valid_id() + "/") != std::string::npos)
      return reply(200, "abc");
    return reply(400, request.method == "HEAD" ? "" : "<Error><Code>ExpiredToken</Code></Error>");
  }};
};

TEST_F(AwsKeys, ARotatedFileIsReadAgain) {
  expect_renewal({}, [&] {
    write("config", "[default]\naws_secret_access_key = s\naws_access_key_id = " + valid_id());
  });
}

TEST_F(AwsKeys, AProcessIsRunAgain) {
  use_process();
  expect_renewal({}, [&] { write("key", json_key(valid_id())); });
  EXPECT_EQ(process_runs(), 3);
  EXPECT_EQ(s3_.requests().back().headers["x-amz-security-token"], "token-key3");
}

TEST_F(AwsKeys, AWebIdentityIsExchangedAgainWithItsNewToken) {
  Server sts([&](Request& request) {
    return request.body.ends_with("WebIdentityToken=jwt-" + valid_id())
               ? sts_answer(request, valid_id())
               : sts_error(400, "ExpiredTokenException");
  });
  expect_renewal({"AWS_ENDPOINT_URL_STS=" + sts.url(), "AWS_ROLE_ARN=arn:role/a",
                  "AWS_WEB_IDENTITY_TOKEN_FILE=" + path("jwt")},
                 [&] { write("jwt", "jwt-" + valid_id() + "\n"); });
  EXPECT_THAT(sts.requests().back().body, HasSubstr("&RoleArn=arn%3Arole%2Fa&RoleSessionName=aenv-"));
  EXPECT_FALSE(sts.requests().back().headers.contains("authorization"));
}

TEST_F(AwsKeys, AContainersAgentIsAskedAgainWithItsNewToken) {
  Server agent([&](Request& request) {
    return request.headers["authorization"] == "pod-" + valid_id() ? reply(200, json_key(valid_id()))
                                                                   : reply(401);
  });
  expect_renewal({"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + agent.url("/v1"),
                  "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=" + path("token")},
                 [&] { write("token", "pod-" + valid_id()); });
}

TEST_F(AwsKeys, TheInstanceIsAskedAgain) {
  Server metadata([&](Request& request) { return metadata_answer(request, valid_id()); });
  expect_renewal({"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + metadata.url()});
}

TEST_F(AwsKeys, ARoleIsAssumedAgainAndNeverLeftOut) {
  Server sts([&](Request& request) { return sts_answer(request, valid_id()); });
  write("config",
        "[default]\nrole_arn = r\nexternal_id = e\naws_access_key_id = base\naws_secret_access_key = s");
  expect_renewal({"AWS_ENDPOINT_URL_STS=" + sts.url()});
  EXPECT_THAT(sts.requests().back().headers["authorization"],
              AllOf(HasSubstr("Credential=base/"), HasSubstr("/us-east-1/sts/")));
  EXPECT_THAT(sts.requests().back().body, HasSubstr("&ExternalId=e"));
}

TEST_F(AwsKeys, EachRoleOfAChainSignsForTheNext) {
  Server sts([](Request& request) {
    return sts_answer(request, request.body.find("=inner") != std::string::npos ? "middle" : "last");
  });
  Server metadata([](Request& request) { return metadata_answer(request, "first"); });
  write("config",
        "[default]\nrole_arn = outer\nsource_profile = b\n[profile b]\nrole_arn = inner\ncredential_source = "
        "Ec2InstanceMetadata");
  EXPECT_EQ(credentials({"AWS_ENDPOINT_URL_STS=" + sts.url()}, metadata.url("")).current({}).id, "last");
  EXPECT_THAT(sts.requests().at(0).headers["authorization"], HasSubstr("Credential=first/"));
  EXPECT_EQ(sts.requests().at(1).headers["x-amz-security-token"], "token-middle");
}

TEST_F(AwsKeys, MistakesInARoleAreNamed) {
  for (const auto& mistake : std::vector<std::pair<std::string, std::string>>{
           {"source_profile = b\n[profile b]\nrole_arn = r\nsource_profile = default", "goes in a circle"},
           {"source_profile = typo", "no key with which to assume"},
           {"source_profile = b\ncredential_source = Environment", "has both"},
           {"mfa_serial = m", "needs an MFA code"}}) {
    write("config", "[default]\nrole_arn = r\n" + mistake.first);
    expect_error(ErrorCode::kFailed, mistake.second, [&] { return key(); });
  }
}

TEST_F(AwsKeys, ACommandKeepsItsQuotesAndMarks) {
  write("a #b", json_key("quoted"));
  write("config", "[default]\ncredential_process = \"cat\" \"" + path("a #b") + "\"");
  EXPECT_EQ(key().id, "quoted");
}

TEST_F(AwsKeys, SingleSignOnIsLeftToTheAwsCli) {
  write("config", "[default]\nsso_session = s\nsso_account_id = 1");
  expect_error(ErrorCode::kFailed, "needs the AWS CLI", [&] { return key({"PATH=" + path("")}); });
  write("aws", "#!/bin/sh\necho \"$*\" >\"$HOME/words\"\necho '" + json_key("sso") + "'", 0700);
  EXPECT_EQ(key().id, "sso");
  EXPECT_EQ(read_file(path("words")), "configure export-credentials --format=process --profile=default\n");
}

TEST_F(AwsKeys, OneSearchServesEveryThreadAndEveryOpeningOfTheBucket) {
  use_process();
  for (const size_t round : {1U, 2U}) {
    generation_ = static_cast<int>(round);
    write("key", json_key(valid_id()));
    for_each_in_parallel(8, 8,
                         [&](size_t, const std::stop_token&) { EXPECT_EQ(bucket()->get("a", kKiB), "abc"); });
    EXPECT_EQ(process_runs(), round);
  }
}

TEST_F(AwsKeys, AKeyIsReplacedBeforeItExpiresAndOutlastsAFailureOfItsSource) {
  use_process();
  const WallTime now = wall_time();
  std::atomic<int> minutes = 0;
  const NetworkOptions all = options();
  AwsCredentials keys(AwsProfile::load(all.environment), all, "",
                      [&] { return now + std::chrono::minutes(minutes.load()); });
  const auto id_at = [&](int minute) {
    minutes = minute;
    return keys.current({}).id;
  };
  write("key", json_key("first", format_time(now + std::chrono::minutes(60))));
  EXPECT_EQ(id_at(0), "first");
  write("key", json_key("second", format_time(now + std::chrono::minutes(120))));
  EXPECT_EQ(id_at(54), "first");
  EXPECT_EQ(id_at(56), "second");

  remove_tree(path("key"));
  EXPECT_EQ(id_at(116), "second");
  EXPECT_EQ(id_at(116), "second");
  EXPECT_EQ(process_runs(), 3);
  expect_error(ErrorCode::kFailed, "ended with status 1", [&] { id_at(121); });
  write("key", json_key("third"));
  EXPECT_EQ(id_at(121), "third");
}

TEST_F(AwsKeys, AKeyThatIsReplacedDuringATransferRepeatsNoBytes) {
  Server agent([&](Request&) { return reply(200, json_key(valid_id())); });
  const std::string content = "0123456789";
  Server s3([&](Request& request) {
    if (request.headers["x-amz-security-token"] != "token-" + valid_id()) return reply(403);
    ++generation_;
    const std::string whole = test::reply_with_range(request, content);
    return whole.substr(0, whole.find("\r\n\r\n") + 4 + 6);
  });
  std::string got(content.size(), '\0');
  MutableBytes rest = as_mutable_bytes(got);
  open_bucket({Location::Kind::kS3, "bucket", "", s3.url(""), "here"},
              options({"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + agent.url()}))
      ->read("a", {0, content.size()}, filling(rest), {});
  EXPECT_EQ(got, content);
}

TEST_F(AwsKeys, ARefusalThatLastsEndsAfterOneNewKey) {
  int issued = 0;
  Server agent([&](Request&) { return reply(200, json_key(fmt::format("wrong{}", ++issued))); });
  expect_error(ErrorCode::kFailed, "denied with the key from the container's role",
               [&] { bucket({"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + agent.url()})->get("a", kKiB); });
  EXPECT_EQ(s3_.requests().size(), 2);
  expect_error(ErrorCode::kFailed, "ExpiredToken", [&] {
    bucket({"AWS_ACCESS_KEY_ID=old", "AWS_SECRET_ACCESS_KEY=s"})->get("a", kKiB);
  });
  EXPECT_EQ(s3_.requests().size(), 3);
}

TEST_F(AwsKeys, ASourceThatFailsIsNeitherPassedOverNorTakenForAMissingObject) {
  std::atomic<int> status = 404;
  Server agent([&](Request&) { return reply(status); });
  Server metadata([](Request& request) { return metadata_answer(request, "key1"); });
  const auto store = bucket({"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + agent.url(),
                             "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + metadata.url()});
  expect_error(ErrorCode::kFailed, "the container's role", [&] { store->get("a", kKiB); });
  status = 503;
  expect_error(ErrorCode::kRetry, "the container's role", [&] { store->get("a", kKiB); });
  expect_error(ErrorCode::kRetry, "is missing or empty", [&] {
    return key({"AWS_ROLE_ARN=r", "AWS_WEB_IDENTITY_TOKEN_FILE=" + path("none")});
  });
  EXPECT_TRUE(metadata.requests().empty());
}

TEST_F(AwsKeys, AThrottledExchangeIsRetriedAndARefusedOneIsExplained) {
  int calls = 0;
  Server sts(
      [&](Request&) { return ++calls == 1 ? sts_error(400, "Throttling") : sts_error(403, "AccessDenied"); });
  write("jwt", "j");
  write("config", "[default]\nrole_arn = r\nweb_identity_token_file = " + path("jwt"));
  expect_error(ErrorCode::kFailed, "403 (AccessDenied)",
               [&] { return key({"AWS_ENDPOINT_URL_STS=" + sts.url()}); });
}

TEST_F(AwsKeys, WhatAProcessPrintsIsCheckedAndNeverShown) {
  use_process();
  for (const std::string& answer :
       {std::string(R"({"SecretAccessKey":"SECRET)"), std::string(R"({"SecretAccessKey":"SECRET"})"),
        json_key("a", "SECRET"), json_key("a") + std::string(kMiB, ' ')}) {
    write("key", answer);
    try {
      ADD_FAILURE() << key().origin;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), AllOf(HasSubstr("credential_process"), Not(HasSubstr("SECRET"))));
    }
  }
  write("config", "[default]\ncredential_process = exec sleep 600");
  expect_error(ErrorCode::kRetry, "did not answer in time",
               [&] { credentials().current({Deadline::after(Milliseconds(50))}); });
}

TEST_F(AwsKeys, TheUsualMetadataAddressIsTriedOnlyAfterARefusal) {
  std::atomic<bool> down = false;
  Server metadata([&](Request& request) { return down ? reply(503) : metadata_answer(request, "role"); });
  Server proxy([](Request&) { return reply(200, "proxy"); });
  EXPECT_TRUE(credentials({"AWS_EC2_METADATA_DISABLED=True"}, metadata.url("")).replace({}, {}).empty());
  AwsCredentials keys = credentials({"http_proxy=" + proxy.url()}, metadata.url(""));
  EXPECT_TRUE(keys.current({}).empty());
  EXPECT_TRUE(metadata.requests().empty());

  down = true;
  EXPECT_THAT(keys.replace({}, {}).origin, HasSubstr("no instance role was found"));
  down = false;
  const AwsKey found = keys.replace({}, {});
  EXPECT_EQ(found.id, "role");
  down = true;
  expect_error(ErrorCode::kRetry, "the instance's role", [&] { keys.replace(found, {}); });
  EXPECT_TRUE(proxy.requests().empty());
}

TEST_F(AwsKeys, AMetadataServiceWithoutSessionsServesUnlessThatIsForbidden) {
  Server metadata([](Request& request) {
    request.headers["x-aws-ec2-metadata-token"] = "session";
    return request.method == "PUT" ? reply(405) : metadata_answer(request, "role");
  });
  const std::string endpoint = "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + metadata.url();
  EXPECT_EQ(key({endpoint}).id, "role");
  expect_error(ErrorCode::kFailed, "405", [&] {
    return key({endpoint, "AWS_EC2_METADATA_V1_DISABLED=true"});
  });
}

// These functions only make up addresses.
TEST_F(AwsKeys, OnlyALocalAgentMayUsePlainHttp) {
  const auto url_for = [&](const std::string& variable) {
    return container_credentials_url({{}, options({variable}), {}});
  };
  EXPECT_EQ(url_for("AWS_CONTAINER_CREDENTIALS_FULL_URI=https://a.invalid/"), "https://a.invalid/");
  EXPECT_EQ(url_for("AWS_CONTAINER_CREDENTIALS_FULL_URI=http://[::1]/"), "http://[::1]/");
  for (const char* variable : {"AWS_CONTAINER_CREDENTIALS_FULL_URI=http://a.invalid/",
                               "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=@a.invalid/"})
    expect_error(ErrorCode::kFailed, "over plain http", [&] { url_for(variable); });
  EXPECT_EQ(default_metadata_url({}, options()), "");
}

}  // namespace
}  // namespace aenv::repo
