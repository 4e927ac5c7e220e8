#include <algorithm>
#include <ctime>

#include "base/parallel.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/wall_time.h"
#include "remote/aws_profile.h"
#include "remote/http.h"
#include "remote/object_store.h"
#include "remote/repository.h"
#include "remote/url.h"
#include "remote/xml.h"

namespace aenv::remote {
namespace {

constexpr uint64_t kMinPartBytes = 16 * kMiB;
constexpr uint64_t kMaxParts = 10'000;
constexpr size_t kParallelParts = 4;

using Query = std::map<std::string, std::string>;

WallTime listed_time(const std::string& text) {
  const auto time = parse_time(text);
  if (!time) fail(ErrorKind::kDamaged, "the listing has '{}' for a time", printable(text));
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

std::string bucket_url(const Location& location) {
  if (!location.endpoint.empty()) return location.endpoint + "/" + location.host;
  const std::string server =
      fmt::format("s3.{}.amazonaws.com{}", location.region, location.region.starts_with("cn-") ? ".cn" : "");
  // AWS's certificate does not cover a bucket with a dot in its name.
  if (location.host.find('.') != std::string::npos) return "https://" + server + "/" + location.host;
  return "https://" + location.host + "." + server;
}

TlsFiles tls_files_of(const AwsProfile& profile) {
  return profile.ca_bundle.empty() ? TlsFiles() : TlsFiles{.authorities = {profile.ca_bundle}};
}

class S3Store final : public ObjectStore {
 public:
  S3Store(const Location& location, const NetworkOptions& options)
      : url_(bucket_url(location)),
        prefix_(location.path.empty() ? "" : location.path + "/"),
        region_(location.region),
        profile_(AwsProfile::load(options.environment)),
        client_(options, tls_files_of(profile_)) {}

  std::optional<uint64_t> size_of(const std::string& key) override {
    const HttpResponse response = send({.method = "HEAD", .url = url_of(key)});
    if (response.status == 404) return std::nullopt;
    return parse_unsigned(checked(response).header("content-length"));
  }

  std::optional<std::string> get(const std::string& key, uint64_t limit_bytes) override {
    const HttpResponse response = send({.url = url_of(key), .max_body_bytes = limit_bytes});
    if (response.status == 404 && error_code(response) != "NoSuchBucket") return std::nullopt;
    return checked(response).body;
  }

  void read(const std::string& key, ByteRange range, const Sink& sink, const Patience& patience) override {
    checked(send({.url = url_of(key), .range = range, .sink = sink, .patience = patience}));
  }

  std::vector<ObjectInfo> list(const std::string& folder) override {
    const std::string prefix = prefix_ + folder + "/";
    std::vector<ObjectInfo> objects;
    for (Query query{{"list-type", "2"}, {"prefix", prefix}};;) {
      const XmlElement page = ask({.url = url_of("", query)}, "ListBucketResult");
      for (const XmlElement& item : page.children) {
        const std::string key = item.field("Key");
        // What lies deeper belongs to another repository.
        if (item.name != "Contents" || key.size() <= prefix.size() || key.rfind('/') != prefix.size() - 1)
          continue;
        objects.push_back({key.substr(prefix.size()), parse_unsigned(item.field("Size")).value_or(0),
                           listed_time(item.field("LastModified"))});
      }
      if (page.field("IsTruncated") != "true") break;
      const std::string token = page.field("NextContinuationToken");
      if (token.empty() || token == query["continuation-token"]) {
        fail(ErrorKind::kDamaged, "{} cuts a listing short with no way to go on", host_of(url_));
      }
      query["continuation-token"] = token;
    }
    std::sort(objects.begin(), objects.end(), [](const auto& a, const auto& b) { return a.name < b.name; });
    return objects;
  }

  void put(const std::string& key, const std::string& content) override {
    checked(send({.method = "PUT", .url = url_of(key), .body = content}));
  }

  void put_blob(const std::string& key, const Descriptor& blob, int fd) override {
    if (blob.size_bytes > kMinPartBytes) return put_in_parts(key, blob.size_bytes, fd);
    checked(send({.method = "PUT", .url = url_of(key), .body_file = FileRange{fd, {0, blob.size_bytes}}}));
  }

  void remove(const std::string& key, const Patience& patience) override {
    const HttpResponse response = send({.method = "DELETE", .url = url_of(key), .patience = patience});
    if (response.status != 404) checked(response);
  }

  // One page is enough: the next prune takes the next.
  void discard_unfinished(const std::string& folder, WallTime before) override {
    const std::string prefix = prefix_ + folder + "/";
    const HttpResponse response = send({.url = url_of("", {{"prefix", prefix}, {"uploads", ""}})});
    // It takes a permission of its own, which a bucket with a lifecycle rule for this has no need to give.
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

  HttpResponse send(HttpRequest request) {
    if (request.method == "PUT" || request.method == "POST") {
      request.headers.emplace_back("Content-Type: application/octet-stream");
    }
    if (!profile_.key_id.empty()) {
      const Digest payload =
          request.body_file ? digest_of(*request.body_file, "the file to upload") : sha256(request.body);
      request.credentials = {
          {"x-amz-content-sha256: " + payload.hex()}, region_, "s3", profile_.key_id, profile_.secret_key};
      if (!profile_.session_token.empty()) {
        request.credentials.headers.push_back("x-amz-security-token: " + profile_.session_token);
      }
    }
    return client_.send(request);
  }

  const HttpResponse& checked(const HttpResponse& response) const {
    if (response.ok()) return response;
    const std::string region = response.header("x-amz-bucket-region");
    if (!region.empty() && region != region_) {
      fail(ErrorKind::kFailed, "the bucket is in {}, not {}; set AWS_REGION", printable(region), region_);
    }
    Error error = unexpected_status(response, error_code(response));
    if (response.status == 401 || response.status == 403) {
      error.add_context(profile_.key_id.empty()
                            ? "access is denied without a key, such as AWS_ACCESS_KEY_ID"
                            : "access is denied with the key from " + profile_.key_origin);
    }
    throw Error(error);
  }

  // For a request that is answered with a document. S3 may report a failure in one, under status 200.
  XmlElement ask(HttpRequest request, std::string_view expected_root) {
    XmlElement root = XmlElement::parse(checked(send(std::move(request))).body);
    if (root.name == expected_root) return root;
    fail(root.name == "Error" ? ErrorKind::kRetry : ErrorKind::kDamaged, "{} answered with {} {}",
         host_of(url_), printable(root.name), printable(root.field("Code")));
  }

  void put_in_parts(const std::string& key, uint64_t size_bytes, int fd) {
    const std::string id =
        ask({.method = "POST", .url = url_of(key, {{"uploads", ""}})}, "InitiateMultipartUploadResult")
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
                             escape_xml(checked(response).header("etag")));
    });
    ask({.method = "POST",
         .url = url_of(key, {{"uploadId", id}}),
         .body = "<CompleteMultipartUpload>" + join(parts, "") + "</CompleteMultipartUpload>"},
        "CompleteMultipartUploadResult");
    abort.dismiss();
  }

  void abort_upload(const std::string& key, const std::string& id) {
    send({.method = "DELETE",
          .url = url_of(key, {{"uploadId", id}}),
          .patience = {Deadline::after(std::chrono::seconds(10))}});
  }

  const std::string url_;
  const std::string prefix_;
  const std::string region_;
  const AwsProfile profile_;
  HttpClient client_;
};

}  // namespace

std::unique_ptr<ObjectStore> open_bucket(const Location& location, const NetworkOptions& options) {
  NetworkOptions unguarded = options;
  unguarded.guard = nullptr;  // Only the operator can choose the server of a bucket.
  return std::make_unique<S3Store>(location, unguarded);
}

}  // namespace aenv::remote
