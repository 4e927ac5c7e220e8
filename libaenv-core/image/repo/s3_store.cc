#include <algorithm>
#include <array>
#include <ctime>
#include <map>
#include <tuple>

#include "base/parallel.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/wall_time.h"
#include "base/xml_text.h"
#include "image/repo/aws_credentials.h"
#include "image/repo/aws_key_chain.h"
#include "image/repo/http.h"
#include "image/repo/object_store.h"
#include "image/repo/page_budget.h"
#include "image/repo/repository.h"
#include "image/repo/url.h"
#include "image/repo/xml.h"

namespace aenv::repo {
namespace {

constexpr uint64_t kMinPartBytes = 16 * kMiB;
constexpr uint64_t kMaxParts = 10'000;
constexpr size_t kParallelParts = 4;
constexpr uint64_t kMaxListedObjects = 5'000'000;
// S3 may take minutes to join the parts of an upload, and sends only a few blanks meanwhile.
constexpr Milliseconds kMinTimeToJoin = std::chrono::minutes(5);

// S3's codes for transient faults, which may come with the status 200, 400 or 409.
constexpr auto kTransientCodes = std::to_array<std::string_view>(
    {"InternalError", "OperationAborted", "RequestTimeout", "ServiceUnavailable", "SlowDown"});
// S3's codes for an expired or invalid key, which come with the status 400.
constexpr auto kStaleKeyCodes =
    std::to_array<std::string_view>({"ExpiredToken", "InvalidToken", "TokenRefreshRequired"});

using Query = std::map<std::string, std::string>;

WallTime listed_time(const std::string& text) {
  const auto time = parse_time(text);
  if (!time) fail(ErrorCode::kDamaged, "the listing has '{}' for a time", printable(text));
  return *time;
}

// S3's name for what went wrong, if the body has one.
std::string error_code(const HttpResponse& response) {
  try {
    const XmlElement root = XmlElement::parse(response.body);
    return root.name == "Error" ? root.field("Code") : "";
  } catch (const Error&) {
    return "";
  }
}

bool refuses_key(const HttpResponse& response) {
  if (response.status != 400) return response.status == 401 || response.status == 403;
  // The answer to a HEAD has no body that could say why, so an empty 400 counts as a refusal of the key.
  return response.body.empty() || std::ranges::count(kStaleKeyCodes, error_code(response)) > 0;
}

// Once it has sent the status 200 for a long POST, S3 can report a failure only in the body, or by ending it
// early.
bool is_transient_fault(const HttpResponse& response, bool is_post) {
  if (response.has_transient_status()) return true;
  if (response.ok() && !is_post) return false;
  if (response.ok() && trim(response.body).empty()) return true;
  return std::ranges::count(kTransientCodes, error_code(response)) > 0;
}

std::string bucket_url(const Location& location) {
  if (!location.endpoint.empty()) return location.endpoint + "/" + location.host;
  const std::string server = aws_host("s3", location.region);
  // AWS's certificate does not cover a bucket with a dot in its name.
  if (location.host.find('.') != std::string::npos) return "https://" + server + "/" + location.host;
  return "https://" + location.host + "." + server;
}

class S3Store final : public ObjectStore {
 public:
  S3Store(const Location& location, const NetworkOptions& options, const AwsProfile& profile)
      : url_(bucket_url(location)),
        prefix_(location.path.empty() ? "" : location.path + "/"),
        region_(location.region),
        credentials_(profile, options, default_metadata_url(profile, options)),
        client_(options, tls_files_of(profile)) {}

  std::optional<uint64_t> size_of(const std::string& key) override {
    HttpResponse response = send({.method = "HEAD", .url = url_of(key)});
    // The answer to a HEAD has no body, so only this header shows that a 404 is S3's own. If the header is
    // missing, ask again with a GET.
    if (response.status == 404 && response.header("x-amz-request-id").empty())
      response = send({.url = url_of(key), .range = ByteRange{0, 1}, .sink = [](ByteView) {}});
    if (response.status == 404) return std::nullopt;
    if (response.status == 416) return 0;
    const std::string stated =
        checked(response).header(response.status == 206 ? "content-range" : "content-length");
    const auto size_bytes = parse_unsigned(stated.substr(stated.find('/') + 1));
    if (!size_bytes) fail(ErrorCode::kFailed, "{} does not state the object's size", host_of(url_));
    return size_bytes;
  }

  std::optional<std::string> get(const std::string& key, uint64_t limit_bytes) override {
    const HttpResponse response = send({.url = url_of(key), .max_body_bytes = limit_bytes});
    if (response.status == 404 && error_code(response) != "NoSuchBucket") return std::nullopt;
    return checked(response).body;
  }

  void read(const std::string& key, ByteRange range, const Sink& sink, const TransferLimit& limit) override {
    checked(send({.url = url_of(key), .range = range, .sink = sink, .limit = limit}));
  }

  std::vector<ObjectInfo> list(const std::string& folder) override {
    const std::string prefix = prefix_ + folder + "/";
    std::map<std::string, ObjectInfo> found;
    PageBudget budget(host_of(url_), kMaxListedObjects);
    uint64_t others = 0;
    for (Query query{{"list-type", "2"}, {"prefix", prefix}};;) {
      const HttpResponse response = send({.url = url_of("", query)});
      const XmlElement page = document(response, "ListBucketResult");
      for (const XmlElement& item : page.children) {
        if (item.name != "Contents") continue;
        const std::string key = item.field("Key");
        // A key in a subfolder belongs to another repository.
        if (key.size() <= prefix.size() || key.rfind('/') != prefix.size() - 1) {
          ++others;
          continue;
        }
        const std::string name = key.substr(prefix.size());
        found[name] = {name, parse_unsigned(item.field("Size")).value_or(0),
                       listed_time(item.field("LastModified"))};
      }
      budget.add_page(response.body.size(), found.size() + others);
      if (page.field("IsTruncated") != "true") break;
      const std::string token = page.field("NextContinuationToken");
      if (token.empty() || token == query["continuation-token"]) {
        fail(ErrorCode::kDamaged, "{} cuts a listing short with no way to go on", host_of(url_));
      }
      query["continuation-token"] = token;
    }
    std::vector<ObjectInfo> objects;
    objects.reserve(found.size());
    for (auto& entry : found) objects.push_back(std::move(entry.second));
    return objects;
  }

  void put(const std::string& key, const std::string& content) override {
    checked(send({.method = "PUT", .url = url_of(key), .body = content}));
  }

  void put_blob(const std::string& key, const Descriptor& blob, int fd) override {
    if (blob.size_bytes > kMinPartBytes) return put_in_parts(key, blob.size_bytes, fd);
    checked(send({.method = "PUT", .url = url_of(key), .body_file = FileRange{fd, {0, blob.size_bytes}}}));
  }

  void remove(const std::string& key, const TransferLimit& limit) override {
    const HttpResponse response = send({.method = "DELETE", .url = url_of(key), .limit = limit});
    if (response.status != 404) checked(response);
  }

  // Only the first page of uploads is read. The next prune deals with the rest.
  void discard_unfinished(const std::string& folder, WallTime before) override {
    const std::string prefix = prefix_ + folder + "/";
    const HttpResponse response = send({.url = url_of("", {{"prefix", prefix}, {"uploads", ""}})}, true);
    // Listing uploads needs a permission of its own. A bucket whose lifecycle rule removes them need not
    // grant that permission, so a failure is ignored.
    if (!response.ok()) return;
    for (const XmlElement& upload : XmlElement::parse(response.body).children) {
      const std::string key = upload.field("Key");
      const std::string began = upload.field("Initiated");
      if (upload.name == "Upload" && key.starts_with(prefix) && !began.empty() &&
          listed_time(began) < before) {
        abort_upload(key.substr(prefix_.size()), upload.field("UploadId"));
      }
    }
  }

 private:
  // The empty key stands for the bucket.
  [[nodiscard]] std::string url_of(const std::string& key, const Query& query = {}) const {
    std::string url = url_ + "/" + (key.empty() ? "" : escape_path(prefix_ + key));
    for (const auto& [name, value] : query) url = with_query(std::move(url), name, value);
    return url;
  }

  // If S3 refuses the key, we search for another and try again. A refusal that remains is thrown, unless
  // `tolerate_refusal` is set.
  HttpResponse send(HttpRequest request, bool tolerate_refusal = false) {
    if (request.method == "PUT" || request.method == "POST") {
      request.headers.emplace_back("Content-Type: application/octet-stream");
    }
    std::optional<Digest> payload;
    // A transfer that is resumed may meet a refusal halfway.
    Resumption resumption(request);
    AwsKey key = credentials_.current(request.limit);
    for (bool replaced = false;; replaced = true) {
      if (!key.empty() && !payload)
        payload =
            request.body_file ? digest_of(*request.body_file, "the file to upload") : sha256(request.body);
      key.sign(request, region_, "s3", payload.value_or(Digest()));
      HttpResponse response = send_with_retries(request);
      check_server(request, response);
      if (!refuses_key(response)) return response;
      if (resumption.advance() || !replaced) {
        const AwsKey refused = key;
        key = credentials_.replace(refused, request.limit);
        if (!key.same_as(refused)) continue;
      }
      if (tolerate_refusal) return response;
      throw denial(response, key);
    }
  }

  HttpResponse send_with_retries(HttpRequest& request) {
    std::string last_code;
    const ScopeExit forget([&] { request.should_retry = nullptr; });
    request.should_retry = [&](const HttpResponse& response) {
      const bool is_transient = is_transient_fault(response, request.method == "POST");
      last_code = is_transient ? error_code(response) : "";
      return is_transient;
    };
    try {
      return client_.send(request);
    } catch (Error& error) {
      if (!last_code.empty()) error.add_context(printable(last_code.substr(0, 200)));
      throw;
    }
  }

  // A load balancer with no S3 behind it answers 404 too, and that says nothing about what is stored.
  void check_server(const HttpRequest& request, const HttpResponse& response) const {
    const std::string region = response.header("x-amz-bucket-region");
    if (!response.ok() && !region.empty() && region != region_) {
      fail(ErrorCode::kFailed, "the bucket is in {}, not {}; set AWS_REGION", printable(region), region_);
    }
    if (response.status == 404 && request.method != "HEAD" && error_code(response).empty()) {
      fail(ErrorCode::kRetry,
           "no S3 server answers at {} (status 404); check the address, or try again later", host_of(url_));
    }
  }

  static Error denial(const HttpResponse& response, const AwsKey& key) {
    Error error = unexpected_status(response, error_code(response));
    if (!key.empty()) {
      error.add_context("access is denied with the key from " + key.origin);
    } else {
      error.add_context("access is denied without a key, such as AWS_ACCESS_KEY_ID" +
                        (key.origin.empty() ? "" : " (" + key.origin + ")"));
    }
    return error;
  }

  static const HttpResponse& checked(const HttpResponse& response) {
    if (response.ok()) return response;
    const std::string code = error_code(response);
    const Error error = unexpected_status(response, code);
    // NoSuchUpload means that the server has dropped the upload, and not that an object is missing, so it is
    // kRetry.
    throw Error(code == "NoSuchUpload" ? ErrorCode::kRetry : error.code(), error.what());
  }

  [[nodiscard]] XmlElement document(const HttpResponse& response, std::string_view expected_root) const {
    XmlElement root = XmlElement::parse(checked(response).body);
    if (root.name == expected_root) return root;
    const std::string code = root.field("Code");
    const ErrorCode kind = root.name != "Error"                            ? ErrorCode::kDamaged
                           : std::ranges::count(kTransientCodes, code) > 0 ? ErrorCode::kRetry
                                                                           : ErrorCode::kFailed;
    fail(kind, "{} answered with {} {}", host_of(url_), printable(root.name), printable(code.substr(0, 200)));
  }

  void put_in_parts(const std::string& key, uint64_t size_bytes, int fd) {
    const std::string id = document(send({.method = "POST", .url = url_of(key, {{"uploads", ""}})}),
                                    "InitiateMultipartUploadResult")
                               .field("UploadId");
    ScopeExit abort([&] { abort_upload(key, id); });
    const uint64_t part_bytes = std::max(kMinPartBytes, round_up(size_bytes / kMaxParts + 1, kMiB));
    std::vector<std::string> parts(round_up(size_bytes, part_bytes) / part_bytes);
    for_each_in_parallel(parts.size(), kParallelParts, [&](size_t i, const std::stop_token&) {
      const ByteRange range{i * part_bytes, std::min(part_bytes, size_bytes - i * part_bytes)};
      const HttpResponse response =
          send({.method = "PUT",
                .url = url_of(key, {{"partNumber", std::to_string(i + 1)}, {"uploadId", id}}),
                .body_file = FileRange{fd, range}});
      parts[i] = fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", i + 1,
                             escape_xml_text(checked(response).header("etag")));
    });
    const HttpResponse response =
        send({.method = "POST",
              .url = url_of(key, {{"uploadId", id}}),
              .body = "<CompleteMultipartUpload>" + join(parts, "") + "</CompleteMultipartUpload>",
              .work_time = kMinTimeToJoin + time_to_store(size_bytes)});
    // S3 also answers NoSuchUpload if an earlier try completed the upload and its answer was lost. The object
    // then exists with the right size.
    if (error_code(response) != "NoSuchUpload" || size_of(key) != size_bytes)
      std::ignore = document(response, "CompleteMultipartUploadResult");
    abort.dismiss();
  }

  void abort_upload(const std::string& key, const std::string& id) {
    send({.method = "DELETE",
          .url = url_of(key, {{"uploadId", id}}),
          .limit = {Deadline::after(std::chrono::seconds(10))}});
  }

  const std::string url_;
  const std::string prefix_;
  const std::string region_;
  AwsCredentials credentials_;
  HttpClient client_;
};

}  // namespace

std::unique_ptr<ObjectStore> open_bucket(const Location& location, const NetworkOptions& options) {
  NetworkOptions unguarded = options;
  unguarded.guard = nullptr;  // Only the operator can choose the server of a bucket.
  return std::make_unique<S3Store>(location, unguarded, AwsProfile::load(options.environment));
}

}  // namespace aenv::repo
