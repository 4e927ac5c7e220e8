#include "image/repo/aws_profile.h"

#include "unit/support.h"

namespace aenv::repo {
namespace {

class AwsFiles : public ::testing::Test {
 protected:
  AwsFiles() { clear_environment(); }
  ~AwsFiles() override { clear_environment(); }

  static void clear_environment() {
    for (const char* name : {"AWS_ACCESS_KEY_ID", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL",
                             "AWS_ENDPOINT_URL_S3", "AWS_PROFILE"}) {
      ::unsetenv(name);
    }
    for (const char* name : {"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"})
      ::setenv(name, "/dev/null", 1);
  }

  AwsProfile load(const char* profile, const std::string& config) {
    write_file_atomically(scratch_ / "config", config, Durability::kCrash);
    ::setenv("AWS_CONFIG_FILE", (scratch_ / "config").c_str(), 1);
    ::setenv("AWS_PROFILE", profile, 1);
    return AwsProfile::load();
  }

  test::Scratch scratch_;
};

TEST_F(AwsFiles, TheEndpointIsThatOfS3AndOfNoOtherService) {
  const std::string services =
      "[services local]\nsqs =\n  endpoint_url = queue\ns3 =\n# note: ours\n  endpoint_url = ours\n";
  EXPECT_EQ(load("default", services + "[default]\nservices = local\nendpoint_url = any").endpoint, "ours");
  EXPECT_EQ(load("default", services + "[default]\nendpoint_url = any").endpoint, "any");
  EXPECT_EQ(load("default", "[default]\ns3 =\n\tendpoint_url = ours").endpoint, "ours");
  const AwsProfile other = load("default", "[default]\nsqs =\n  endpoint_url = queue\nregion = here");
  EXPECT_EQ(other.endpoint + "," + other.region, ",here");
}

TEST_F(AwsFiles, AMistypedServicesSectionDoesNotMeanAws) {
  test::expect_error(ErrorCode::kFailed, "uses [services typo]",
                     [&] { load("default", "[default]\nservices = typo"); });
}

TEST_F(AwsFiles, ValuesAreReadAsPeopleTypeThem) {
  const AwsProfile profile = load("default",
                                  "[default]\raws_access_key_id = \"id\" # ours\raws_secret_access_key "
                                  "=\xc2\xa0s#/=\rregion = here\t; near");
  EXPECT_EQ(profile.value("default", "aws_access_key_id"), "id");
  EXPECT_EQ(profile.value("default", "aws_secret_access_key"), "s#/=");
  EXPECT_EQ(profile.region, "here");
}

TEST_F(AwsFiles, ATitleMayBeSpacedAndQuoted) {
  EXPECT_EQ(load("my work", "[default]\nregion = no\n[ profile  \"my work\" ]\n  region = yes").region,
            "yes");
}

}  // namespace
}  // namespace aenv::repo
