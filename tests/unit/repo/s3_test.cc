// The faults of S3 that SeaweedFS cannot be made to show.
#include "base/sha256.h"
#include "image/repo/object_store.h"
#include "image/repo/page_budget.h"
#include "image/repo/xml.h"
#include "unit/repo/server.h"
#include "unit/support.h"

namespace aenv::repo {
namespace {

using test::expect_error;
using test::reply;
using test::Request;
using test::Server;

constexpr uint64_t kLargeBytes = 16 * kMiB + 1;

std::string error_reply(int status, const std::string& code) {
  return reply(status, " \n<Error><Code>" + code + "</Code></Error>");
}

std::unique_ptr<ObjectStore> open(const Server& server, unsigned retries = 1) {
  return open_bucket({Location::Kind::kS3, "bucket", "", server.url(""), "here"}, {.retries = retries});
}

// Uploads a blob in parts, and gives these answers to the requests that complete it. Returns all methods in
// order.
std::string upload_in_parts(const std::vector<std::string>& completions) {
  size_t next = 0;
  Server s3([&](Request& request) {
    if (request.target.ends_with("?uploads="))
      return reply(200,
                   "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>");
    if (request.method == "HEAD")
      return fmt::format("HTTP/1.1 200 X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", kLargeBytes);
    return request.method == "POST" ? completions.at(next++) : reply(200, "", "ETag: e");
  });
  const UniqueFd file = make_memory_file("blob", as_bytes(std::string(kLargeBytes, 'x')));
  open(s3, 2)->put_blob("a", {"", sha256(""), kLargeBytes}, file.get());
  std::vector<std::string> methods;
  for (const Request& request : s3.requests()) methods.push_back(request.method);
  return join(methods, " ");
}

TEST(S3, CompletingAnUploadIsRetriedWithoutSendingItsPartsAgain) {
  EXPECT_EQ(upload_in_parts({error_reply(200, "InternalError"), reply(200, "  "),
                             reply(200, "<CompleteMultipartUploadResult/>")}),
            "POST PUT PUT POST POST POST");
}

TEST(S3, AnUploadWhoseCompletionWasNotHeardIsFoundWhole) {
  EXPECT_EQ(upload_in_parts({reply(504), error_reply(404, "NoSuchUpload")}), "POST PUT PUT POST POST HEAD");
}

TEST(S3, ALastingErrorUnderStatus200IsNoSuccess) {
  expect_error(ErrorCode::kFailed, "InvalidPart", [] { upload_in_parts({error_reply(200, "InvalidPart")}); });
}

TEST(S3, ARequestTimeoutIsRetried) {
  int calls = 0;
  Server s3([&](Request&) { return ++calls == 1 ? error_reply(400, "RequestTimeout") : reply(200); });
  open(s3)->put("a", "text");
  EXPECT_EQ(s3.requests().size(), 2);
}

TEST(S3, OnlyItsOwn404MeansThatAnObjectIsMissing) {
  Server s3(
      [](Request& request) { return request.method == "HEAD" ? reply(404) : error_reply(404, "NoSuchKey"); });
  EXPECT_EQ(open(s3)->get("a", kKiB), std::nullopt);
  EXPECT_EQ(open(s3)->size_of("a"), std::nullopt);

  Server balancer(
      [](Request& request) { return reply(404, request.method == "HEAD" ? "" : "default backend"); });
  const auto store = open(balancer);
  expect_error(ErrorCode::kRetry, "no S3 server answers", [&] { store->get("a", kKiB); });
  expect_error(ErrorCode::kRetry, "no S3 server answers", [&] { store->size_of("a"); });
  expect_error(ErrorCode::kRetry, "no S3 server answers", [&] { store->remove("a", {}); });
  expect_error(ErrorCode::kRetry, "no S3 server answers", [&] {
    store->read("a", {0, 1}, [](ByteView) {}, {});
  });
}

TEST(S3, AListingThatNeverEndsIsCutOff) {
  int pages = 0;
  Server s3([&](Request&) {
    return reply(200, fmt::format("<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>{}"
                                  "</NextContinuationToken></ListBucketResult>",
                                  ++pages));
  });
  expect_error(ErrorCode::kDamaged, "does not end", [&] { open(s3)->list("names"); });
}

TEST(PageBudget, ALongListingMustKeepBringingEntries) {
  PageBudget budget("host", 100'000);
  for (uint64_t page = 1; page <= 10'000; ++page) budget.add_page(kKiB, page * 10);
  expect_error(ErrorCode::kDamaged, "more than the limit", [&] { budget.add_page(kKiB, 100'001); });
  expect_error(ErrorCode::kDamaged, "more than the limit",
               [] { PageBudget("host", 1).add_page(kGiB + 1, 1); });
}

TEST(Xml, EntitiesAreRefused) {
  expect_error(ErrorCode::kDamaged, "not XML",
               [] { XmlElement::parse(R"(<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>)"); });
}

}  // namespace
}  // namespace aenv::repo
