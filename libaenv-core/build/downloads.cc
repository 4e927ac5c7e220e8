#include "build/downloads.h"

#include "base/reserve_guard.h"
#include "base/text.h"
#include "build/payload.h"
#include "image/ext4/scratch_file.h"
#include "image/repo/http.h"
#include "image/repo/proxy.h"
#include "image/repo/url.h"

namespace aenv::build {
namespace {

constexpr std::string_view kOnlyWhatRunCan = "ADD can reach only what RUN can, so see --net and --allow";

// Builds an Authorization header for the URL from the secret HTTP_AUTH_TOKEN_<host> or
// HTTP_AUTH_HEADER_<host>, as BuildKit does.
repo::HttpCredentials credentials_for(const std::string& url, const Secrets& secrets) {
  const std::string host = repo::UrlParts::parse(url).host;
  for (const auto& [prefix, scheme] :
       {std::pair("HTTP_AUTH_TOKEN_", "Bearer "), std::pair("HTTP_AUTH_HEADER_", "")}) {
    const auto secret = secrets.find(prefix + host);
    if (secret == secrets.end()) continue;
    const std::string_view value = trim(secret->second.value);
    if (value.find_first_of("\r\n") != std::string_view::npos)
      fail(ErrorCode::kUsage, "the secret '{}' has several lines, and a header has one", secret->first);
    return {.headers = {fmt::format("Authorization: {}{}", scheme, value)}};
  }
  return {};
}

// Fetches the URL, and writes the response's body to `file` at the offset `start_bytes`.
repo::HttpResponse get(const BuildState& state, const Network& network, const std::string& url, int file,
                       uint64_t start_bytes) try {
  repo::NetworkOptions options = state.options.pulling.network;
  options.guard = network.guard();
  if (state.options.for_client) {
    if (!network.is_expected()) fail(ErrorCode::kFailed, "the step has no network; {}", kOnlyWhatRunCan);
    options.environment = repo::without_proxies(options.environment);
  }
  ReserveGuard reserve(DiskReserve::from(state.settings), file);
  const auto store_body = [&](ByteView bytes, uint64_t offset_bytes) {
    reserve.admit(bytes.size());
    pwrite_all(file, bytes, start_bytes + offset_bytes, image::kScratchFileName);
    state.progress.advance(bytes.size());
  };
  state.progress.begin("downloading", 0, Progress::Unit::kBytes);
  return repo::HttpClient(options).send(
      {.url = url,
       .credentials = credentials_for(url, state.options.secrets),
       .max_body_bytes = kMaxDownloadBytes - start_bytes,
       .store_body = store_body,
       .limit = {.deadline = state.options.deadline, .stop = state.options.stop}});
} catch (const Error& error) {
  if (error.code() != ErrorCode::kDenied) throw;
  throw error.with_remedy(kOnlyWhatRunCan);
}

Item download(const BuildState& state, const Network& network, const Download& source, int file,
              uint64_t start_bytes) {
  const repo::HttpResponse response = get(state, network, source.url, file, start_bytes);
  if (!response.ok()) throw repo::unexpected_status(response, {});
  tm modified{};
  const bool has_time =
      ::strptime(response.header("last-modified").c_str(), "%a, %d %b %Y %T", &modified) != nullptr;
  Item item = make_item(source.file_name, "", 0600, has_time ? ::timegm(&modified) : 0);
  item.download = repo::FileRange{file, {start_bytes, response.stored_bytes}};
  item.node.size_bytes = response.stored_bytes;
  item.unpack = source.unpack;
  if (source.checksum) {
    if (const Digest digest = digest_of_file(item, no_progress()); digest != *source.checksum) {
      fail(ErrorCode::kDamaged, "what {} sent has the checksum {}", repo::host_of(source.url),
           digest.to_string());
    }
  }
  return item;
}

}  // namespace

DownloadedFiles download_all(const BuildState& state, const Network& network,
                             const std::vector<Download>& sources) {
  DownloadedFiles downloads;
  if (!sources.empty()) downloads.file = image::open_scratch_file(state.workspace.folder());
  uint64_t end_bytes = 0;
  for (const Download& source : sources) {
    downloads.items.push_back(download(state, network, source, downloads.file.get(), end_bytes));
    end_bytes += downloads.items.back().node.size_bytes;
  }
  return downloads;
}

}  // namespace aenv::build
