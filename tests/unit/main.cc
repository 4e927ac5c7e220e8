#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>

namespace {

// SIGALRM ends the program, and the last test that it announced is the one that hung.
class TimeLimit : public testing::EmptyTestEventListener {
  static constexpr unsigned kSeconds = 180;

  void OnTestStart(const testing::TestInfo& /*test*/) override { ::alarm(kSeconds); }
};

// As keep_off_cloud_metadata in scripts/sandbox.sh.
void keep_off_cloud_metadata() {
  ::setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
  ::setenv("AENV_METADATA_PROBE", "off", 1);
  for (const char* name : {"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"}) ::setenv(name, "/dev/null", 1);
  for (const char* name :
       {"AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_PROFILE"}) {
    ::unsetenv(name);
  }
}

}  // namespace

int main(int argc, char** argv) {
  keep_off_cloud_metadata();
  testing::InitGoogleMock(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new TimeLimit);
  return RUN_ALL_TESTS();
}
