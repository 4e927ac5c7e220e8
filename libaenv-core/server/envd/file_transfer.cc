// envd's /files.

#include "base/json.h"
#include "base/text.h"
#include "server/envd/bodies.h"
#include "server/envd/envd.h"

namespace aenv::server {
namespace {

constexpr std::string_view kMetadataPrefix = "x-metadata-";
// The metadata is stored as extended attributes, and ext4 keeps all of a file's attributes in one block.
constexpr size_t kMaxMetadataBytes = 4096;
constexpr size_t kMaxFiles = 10'000;

guest::FileRequest parse_request(const Envd& envd) {
  return {.path = envd.exchange.query("path").value_or(""),
          .user = envd.user_or_default(envd.exchange.query("username").value_or("")),
          .make_parents = true,
          .idempotent = true};
}

std::vector<std::string> parse_metadata(const Exchange& exchange) {
  std::vector<std::string> attributes;
  for (const auto& [name, value] : exchange.head().headers) {
    const std::string lower = to_lower(name);
    if (lower.starts_with(kMetadataPrefix) && lower != kMetadataPrefix)
      attributes.push_back(fmt::format("{}={}", lower.substr(kMetadataPrefix.size()), value));
  }
  if (join(attributes, "").size() > kMaxMetadataBytes)
    fail(ErrorCode::kUsage, "a file's metadata can take at most 4 KiB");
  return attributes;
}

Body open_body(Exchange& exchange) {
  Body body = [&exchange] { return exchange.read_body(); };
  const std::string encoding = to_lower(exchange.header("Content-Encoding").value_or("identity"));
  if (encoding != "identity" && encoding != "gzip")
    fail(ErrorCode::kWrongEncoding, "an upload can be compressed only with gzip");
  return encoding == "gzip" ? gunzip(std::move(body)) : body;
}

Json store_file(const Envd& envd, const guest::FileRequest& request, const Body& content) {
  if (request.path.empty()) fail(ErrorCode::kUsage, "path must be given, or each part's file name");
  FileJob job(envd.agent(), "write", request, envd.exchange);
  for (std::string_view piece = content(); !piece.empty(); piece = content()) job.write(piece);
  const guest::FileInfo info = job.one();
  Json json{{"name", Path(info.path).filename().native()}, {"path", info.path}, {"type", "file"}};
  if (!info.attributes.empty()) json["metadata"] = entries_as_object(info.attributes);
  return json;
}

}  // namespace

void download_file(const Envd& envd) {
  FileJob(envd.agent(), "read", parse_request(envd), envd.exchange).send_file(envd.exchange);
}

void upload_files(const Envd& envd) {
  Exchange& exchange = envd.exchange;
  guest::FileRequest request = parse_request(envd);
  request.attributes = parse_metadata(exchange);
  const Body body = open_body(exchange);
  if (exchange.media_type() != "multipart/form-data")
    return exchange.reply(200, Json::array({store_file(envd, request, body)}));

  const std::string only_path = request.path;
  Json files = Json::array();
  ReplyBudget budget;
  Multipart form(body,
                 header_parameter(exchange.header("Content-Type").value_or(""), "boundary").value_or(""));
  while (const auto part = form.next_part()) {
    if (part->name != "file") continue;
    if (files.size() == (only_path.empty() ? kMaxFiles : 1))
      fail(ErrorCode::kUsage, "this upload can hold at most {} files", files.size());
    request.path = only_path.empty() ? part->file_name : only_path;
    files.push_back(store_file(envd, request, [&] { return form.read(); }));
    if (!budget.add(dump_json(files.back()).size()))
      fail(ErrorCode::kUsage, "the files' names and metadata take over 32 MiB; upload fewer at once");
  }
  if (files.empty()) fail(ErrorCode::kUsage, "the form has no part named file");
  exchange.reply(200, files);
}

}  // namespace aenv::server
