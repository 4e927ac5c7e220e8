#include "base/error.h"

#include <map>

#include "base/rpc.h"
#include "http/status.h"
#include "unit/json.h"

namespace aenv {
namespace {

std::vector<ErrorCode> all_codes() {
  std::vector<ErrorCode> codes;
  for (int i = 0; i <= static_cast<int>(ErrorCode::kHeadersTooLarge); ++i)
    codes.push_back(static_cast<ErrorCode>(i));
  return codes;
}

TEST(ErrorCodes, EachHasANameOfItsOwn) {
  for (const ErrorCode code : all_codes()) {
    EXPECT_THAT(std::string(name_of(code)), testing::MatchesRegex("[a-z]+(-[a-z]+)*"));
    EXPECT_EQ(code_named(name_of(code), code == ErrorCode::kFailed ? ErrorCode::kUsage : ErrorCode::kFailed),
              code)
        << name_of(code);
  }
  EXPECT_EQ(code_named("from-a-later-release", ErrorCode::kRetry), ErrorCode::kRetry);
}

TEST(ErrorCodes, EachHasAnExitStatusOfTheManual) {
  // As in EXIT STATUS of aenv(1).
  const std::map<int, ErrorCode> general{{1, ErrorCode::kFailed},
                                         {2, ErrorCode::kUsage},
                                         {3, ErrorCode::kNotFound},
                                         {4, ErrorCode::kDamaged},
                                         {75, ErrorCode::kRetry}};
  for (const auto& [status, code] : general) {
    EXPECT_EQ(exit_status_of(code), status);
    EXPECT_EQ(code_of_exit_status(status), code);
  }
  for (const ErrorCode code : all_codes()) {
    ASSERT_TRUE(general.contains(exit_status_of(code))) << name_of(code);
    EXPECT_EQ(general_code_of(code), general.at(exit_status_of(code))) << name_of(code);
    EXPECT_EQ(Error(code, "").is_temporary(), exit_status_of(code) == 75) << name_of(code);
  }
  EXPECT_EQ(code_of_exit_status(99), ErrorCode::kFailed);
}

TEST(ErrorCodes, EachHasAnHttpStatusThatReportsAnError) {
  for (const ErrorCode code : all_codes()) {
    EXPECT_GE(http::status_of(code), 400) << name_of(code);
    EXPECT_LE(http::status_of(code), 599) << name_of(code);
  }
}

TEST(ErrorCodes, ThoseThatScriptsAndClientsActOnKeepTheirStatuses) {
  using enum ErrorCode;
  for (const auto& [code, exit_status, http_status] :
       std::vector<std::tuple<ErrorCode, int, int>>{{kFailed, 1, 500},
                                                    {kUsage, 2, 400},
                                                    {kNotFound, 3, 404},
                                                    {kNotHere, 3, 404},
                                                    {kDamaged, 4, 500},
                                                    {kConflict, 1, 409},
                                                    {kUnauthorized, 1, 401},
                                                    {kDenied, 1, 403},
                                                    {kDiskFull, 1, 507},
                                                    {kLowDiskSpace, 75, 507},
                                                    {kOverloaded, 75, 429},
                                                    {kUnreachable, 75, 502},
                                                    {kEtcdAway, 75, 503},
                                                    {kUpstreamTimeout, 75, 504}}) {
    EXPECT_EQ(exit_status_of(code), exit_status) << name_of(code);
    EXPECT_EQ(http::status_of(code), http_status) << name_of(code);
  }
}

TEST(ErrorCodes, AReplyThatNamesNoCodeIsPassedOnWithItsStatus) {
  for (const int status : {400, 401, 403, 404, 405, 409, 413, 429, 500, 502, 503, 504, 507})
    EXPECT_EQ(http::status_of(http::code_of_status(status)), status);
  EXPECT_EQ(http::code_of_status(404), ErrorCode::kNotFound);
  EXPECT_EQ(http::code_of_status(418), ErrorCode::kFailed);
}

TEST(Errors, CrossBetweenProcessesWithTheirCodeErrnoAndBytes) {
  for (const ErrorCode code : all_codes()) {
    const std::string text = to_json_text(ErrorMessage::of(Error(code, "100% \xff", EIO)));
    const Error error = from_json_text<ErrorMessage>(text, "it").to_error();
    EXPECT_EQ(error.code(), code) << text;
    EXPECT_STREQ(error.what(), "100% \xff");
    EXPECT_EQ(error.error_number(), EIO);
  }
}

TEST(Errors, AnotherReleaseGoesByTheExitStatus) {
  test::expect_keys(Document::of(ErrorMessage::of(Error(ErrorCode::kOverloaded, "full"))),
                    R"({"kind": 75, "message": "full", "errno": 0})");
  const auto code_in = [](const char* text) {
    return from_json_text<ErrorMessage>(text, "it").to_error().code();
  };
  EXPECT_EQ(code_in(R"({"kind": 3, "message": "", "errno": 0})"), ErrorCode::kNotFound);
  EXPECT_EQ(code_in(R"({"code": "later", "kind": 75, "message": "", "errno": 0})"), ErrorCode::kRetry);
}

TEST(Errors, ASystemCallsErrorGetsTheCodeOfItsErrno) {
  for (const auto& [number, code] : std::map<int, ErrorCode>{{ENOENT, ErrorCode::kNotFound},
                                                             {ENOSPC, ErrorCode::kDiskFull},
                                                             {EDQUOT, ErrorCode::kDiskFull},
                                                             {EPIPE, ErrorCode::kDisconnected},
                                                             {ECONNRESET, ErrorCode::kDisconnected},
                                                             {EACCES, ErrorCode::kFailed}}) {
    EXPECT_EQ(system_error(number, "writing").code(), code) << number;
    EXPECT_EQ(system_error(number, "writing").error_number(), number);
  }
}

TEST(Errors, GainContextAndARemedyAndKeepTheirCode) {
  test::expect_error(ErrorCode::kNotFound, "pulling: opening f: No such file or directory; try again", [] {
    with_context("pulling", [] { throw system_error(ENOENT, "opening f").with_remedy("try again"); });
  });
  EXPECT_EQ(as_error(Error(ErrorCode::kPaused, "")).code(), ErrorCode::kPaused);
  EXPECT_EQ(as_error(std::runtime_error("odd")).code(), ErrorCode::kFailed);
}

TEST(Errors, AGuestsWordsAreBoundedAndStayMarkedAsItsOwn) {
  const Error error = Error::from_guest(ErrorCode::kFailed, std::string(100'000, 'x'));
  EXPECT_EQ(std::string_view(error.what()).size(), 8192U);
  EXPECT_TRUE(error.with_code(ErrorCode::kUsage).with_remedy("retry").is_from_guest());
  EXPECT_FALSE(Error(ErrorCode::kFailed, "ours").is_from_guest());
}

TEST(ErrorMessage, TheFirstReleasesErrnosStandForCodesBothWays) {
  for (const auto& [code, status, number] : {std::tuple{ErrorCode::kNoFreeDevice, 1, EUSERS},
                                             {ErrorCode::kDiskFull, 1, ENOSPC},
                                             {ErrorCode::kLowDiskSpace, 75, ENOSPC},
                                             {ErrorCode::kDisconnected, 1, ECONNRESET},
                                             {ErrorCode::kStopping, 75, ECONNRESET},
                                             {ErrorCode::kNoAnswer, 1, ETIMEDOUT},
                                             {ErrorCode::kVmmRefused, 1, EPROTO}}) {
    EXPECT_EQ((ErrorMessage{"", status, "it failed", number}.to_error().code()), code) << name_of(code);
    EXPECT_EQ(ErrorMessage::of(Error(code, "it failed")).error_number, number) << name_of(code);
  }
  EXPECT_EQ((ErrorMessage{"failed", 1, "it failed", EUSERS}.to_error().code()), ErrorCode::kFailed);
}

}  // namespace
}  // namespace aenv
