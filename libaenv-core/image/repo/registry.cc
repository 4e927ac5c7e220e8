#include "image/repo/registry.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <set>

#include "base/json.h"
#include "base/parallel.h"
#include "base/sha256.h"
#include "base/text.h"
#include "image/repo/guard.h"
#include "image/repo/page_budget.h"
#include "image/repo/registry_session.h"
#include "image/repo/registry_upload.h"
#include "image/repo/tombstone.h"
#include "image/repo/url.h"

namespace aenv::repo {
namespace {

constexpr uint64_t kMaxTagPageBytes = 64 * kMiB;
constexpr uint64_t kMaxTags = 1'000'000;
constexpr size_t kMaxRememberedRedirects = 4096;
constexpr size_t kMaxRememberedUrlBytes = 8 * kKiB;
constexpr size_t kParallelRegistryRequests = 16;
// A mirror that failed is left alone for this long.
constexpr auto kMirrorCooldown = std::chrono::seconds(60);

void check_allowed(const Location& location, const std::vector<std::string>& allowed) {
  if (allowed.empty()) return;
  for (std::string_view entry : allowed) {
    if (const size_t scheme = entry.find("://"); scheme != std::string_view::npos)
      entry.remove_prefix(scheme + 3);
    while (entry.ends_with('/')) entry.remove_suffix(1);
    const std::string_view host = entry.substr(0, entry.find('/'));
    const std::string prefix = to_lower(entry.substr(host.size())) + "/";
    if (canonical_registry(host) == location.host && ("/" + location.path + "/").starts_with(prefix)) return;
  }
  fail(ErrorCode::kFailed, "{}/{} is not among the allowed-registries: {}", location.host, location.path,
       join(allowed, ", "));
}

HttpRequest manifest_request(const RegistrySession& session, std::string method,
                             const std::string& tag_or_digest) {
  return {.method = std::move(method),
          .url = session.url("manifests/" + tag_or_digest),
          .headers = {fmt::format("Accept: {}, {}, {}, {}", kOciManifestType, kOciIndexType,
                                  kDockerManifestType, kDockerIndexType)},
          .max_body_bytes = kMaxManifestBytes};
}

std::string get_manifest(RegistrySession& session, const std::string& tag_or_digest) {
  HttpResponse response = session.send_checked(manifest_request(session, "GET", tag_or_digest));
  // A signed schema 1 manifest is exempt from this check, because its digest leaves out the signature.
  // parse_manifest refuses that format with a clearer error.
  const std::string claimed = response.header("docker-content-digest");
  if (claimed.starts_with("sha256:") && claimed != sha256(response.body).to_string() &&
      response.header("content-type").find("prettyjws") == std::string::npos) {
    fail(ErrorCode::kDamaged, "the manifest has the digest {}, not {}", sha256(response.body).to_string(),
         printable(claimed));
  }
  return std::move(response.body);
}

std::optional<Digest> stated_digest(const HttpResponse& response) {
  constexpr std::string_view kPrefix = "sha256:";
  const std::string stated = response.header("docker-content-digest");
  if (!response.ok() || !stated.starts_with(kPrefix)) return std::nullopt;
  return Digest::from_hex(stated.substr(kPrefix.size()));
}

void refuse_tombstone(const std::string& name, const Digest& manifest) {
  if (manifest == sha256(tombstone::manifest(name))) fail(ErrorCode::kNotFound, "that name has been removed");
}

// The digest of a name's manifest, or nothing if the name is missing or has a tombstone.
std::optional<Digest> find_name(RegistrySession& session, const std::string& name) try {
  const auto stated = stated_digest(session.send(manifest_request(session, "HEAD", name)));
  const Digest digest = stated ? *stated : sha256(get_manifest(session, name));
  refuse_tombstone(name, digest);
  return digest;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotFound) throw;
  return std::nullopt;
}

// Tries once to delete a manifest, and returns whether that worked. A failure is no error, since registries
// refuse deletes with all manner of statuses.
bool try_to_delete(RegistrySession& session, const std::string& tag_or_digest) try {
  HttpRequest request = manifest_request(session, "DELETE", tag_or_digest);
  request.should_retry = [](const HttpResponse& response) { return response.status == 429; };
  return session.send(request).ok();
} catch (const Error&) {
  return false;
}

void put_tombstone(RegistryUpload& upload, const std::string& name) {
  for (const std::string& content : {tombstone::layer(), tombstone::config()}) {
    const Descriptor blob{.digest = sha256(content), .size_bytes = content.size()};
    if (!upload.has_blob(blob)) upload.put_blob(blob, make_memory_file("tombstone", as_bytes(content)).get());
  }
  upload.commit(name, tombstone::manifest(name));
}

// The target of a Link header's rel="next", or nothing.
std::string next_page(const HttpResponse& response) {
  const std::string link = response.header("link");
  const size_t relation = link.find("next", link.find('>'));
  const size_t open = link.rfind('<', relation);
  if (relation == std::string::npos || open == std::string::npos) return "";
  return resolve_link(response, link.substr(open + 1, link.find('>', open) - open - 1));
}

std::set<std::string> list_tags(RegistrySession& session) {
  std::set<std::string> tags;
  PageBudget budget(host_of(session.url("")), kMaxTags);
  std::string url = session.url("tags/list");
  for (bool first = true; !url.empty(); first = false) {
    const HttpRequest request{.url = url, .max_body_bytes = kMaxTagPageBytes};
    const HttpResponse page = first ? session.send_checked(request) : session.send(request);
    if (!page.ok()) fail(ErrorCode::kFailed, "the list of tags breaks off: {}", registry_error(page).what());
    // A parsed document is many times the size of its text, so its values are counted first.
    const auto values =
        std::ranges::count_if(page.body, [](char c) { return c == ',' || c == '[' || c == '{'; });
    if (static_cast<uint64_t>(values) > 2 * kMaxTags)
      fail(ErrorCode::kDamaged, "{} lists more than the limit of {} entries", host_of(url), kMaxTags);
    decoding("the list of tags", [&] {
      const auto listed = optional_field<std::vector<std::string>>(parse_json(page.body, "page"), "tags");
      if (listed) std::ranges::copy_if(*listed, std::inserter(tags, tags.end()), is_valid_name);
    });
    budget.add_page(page.body.size(), tags.size());
    // Some registries link the last page to itself.
    const std::string next = next_page(page);
    url = next == url ? "" : next;
  }
  return tags;
}

class Registry final : public SharedRepository {
 public:
  Registry(const Location& location, const NetworkOptions& options)
      : origin_(location.endpoint, location.host, location.path, options) {
    NetworkOptions quick_to_fail = options;
    quick_to_fail.guard = nullptr;  // A mirror is the operator's choice.
    quick_to_fail.retries = std::min(options.retries, 1U);
    for (const std::string& entry : options.registry_mirrors) {
      const size_t equals = entry.find('=');
      const std::string_view registry =
          equals == std::string::npos ? kDockerHub : std::string_view(entry).substr(0, equals);
      if (canonical_registry(trim(registry)) == location.host) {
        add_mirror(std::string(trim(std::string_view(entry).substr(equals + 1))), location, quick_to_fail);
      }
    }
  }

  std::string manifest_named(const std::string& name) override {
    std::string manifest =
        from_anywhere([&](RegistrySession& session) { return get_manifest(session, name); });
    refuse_tombstone(name, sha256(manifest));
    return manifest;
  }

  std::optional<Digest> peek_digest(const std::string& name) override {
    std::optional<Digest> digest;
    try {
      digest = from_anywhere([&](RegistrySession& session) {
        const HttpResponse response = session.send(manifest_request(session, "HEAD", name));
        if (response.status == 404) throw registry_error(response);
        return stated_digest(response);
      });
    } catch (const Error& error) {
      // A refusal is not reported here. The answer to a HEAD has no body, so the caller's later GET explains
      // it better.
      if (error.is_temporary()) throw;
    }
    if (digest) refuse_tombstone(name, *digest);
    return digest;
  }

  std::string manifest_by_digest(const Digest& digest) override { return manifest_named(digest.to_string()); }

  // This asks for one byte, because a signed URL may refuse a HEAD.
  uint64_t blob_size(const Digest& digest) override {
    return from_anywhere([&](RegistrySession& session) {
      const HttpResponse response = session.send_checked({.url = session.url("blobs/" + digest.to_string()),
                                                          .range = ByteRange{0, 1},
                                                          .sink = [](ByteView) {}});
      const std::string stated = response.header(response.status == 206 ? "content-range" : "content-length");
      const auto size_bytes = parse_unsigned(stated.substr(stated.find('/') + 1));
      if (!size_bytes) fail(ErrorCode::kDamaged, "{} does not state the blob's size", host_of(response.url));
      return *size_bytes;
    });
  }

  void read_blob(const Digest& digest, ByteRange range, const Sink& sink,
                 const TransferLimit& limit) override {
    // The range shrinks as bytes arrive, so the next server that is asked goes on where the last one stopped.
    const Sink advancing = [&](ByteView bytes) {
      sink(bytes);
      range = {range.offset_bytes + bytes.size(), range.length_bytes - bytes.size()};
    };
    from_anywhere([&](RegistrySession& session) {
      const std::string url = session.url("blobs/" + digest.to_string());
      const auto request = [&](std::string target) {
        return HttpRequest{.url = std::move(target), .range = range, .sink = advancing, .limit = limit};
      };
      // A signed URL saves a round trip for each range, until it expires or its server goes away.
      if (const std::string shortcut = known_redirect(url); !shortcut.empty()) {
        ScopeExit forget([&] { remember_redirect(url, ""); });
        if (session.send(request(shortcut)).ok()) return forget.dismiss();
      }
      const HttpResponse response = session.send_checked(request(url));
      if (origin_of(response.url) != origin_of(url)) remember_redirect(url, response.url);
    });
  }

  std::unique_ptr<Upload> start_upload() override { return std::make_unique<RegistryUpload>(origin_); }

  std::vector<std::string> list_names() override {
    const std::set<std::string> tags = list_tags(origin_);
    std::vector<std::string> names(tags.begin(), tags.end());
    // Every tombstone lists this blob, so a repository without the blob has no tombstones.
    const std::string marker = origin_.url("blobs/" + sha256(tombstone::config()).to_string());
    if (names.empty() || origin_.send({.method = "HEAD", .url = marker}).status == 404) return names;
    for_each_in_parallel(names.size(), kParallelRegistryRequests, [&](size_t i, const std::stop_token&) {
      if (!find_name(origin_, names[i])) names[i].clear();
    });
    std::erase(names, "");
    return names;
  }

  // Many registries delete only by digest, which takes every tag of the manifest with it, and some delete
  // nothing. In both cases the name is replaced with a tombstone (see tombstone.h).
  void remove_name(const std::string& name) override {
    RegistryUpload upload(origin_);
    const std::optional<Digest> manifest = find_name(origin_, name);
    if (!manifest) fail(ErrorCode::kNotFound, "there is no such name");
    if (try_to_delete(origin_, name) && find_name(origin_, name) != manifest) return;
    try {
      put_tombstone(upload, name);
    } catch (const Error& error) {
      fail(error.is_temporary() ? ErrorCode::kRetry : ErrorCode::kFailed,
           "the registry has neither deleted the tag nor let it be replaced: {}", error.what());
    }
    try_to_delete(origin_, sha256(tombstone::manifest(name)).to_string());
  }

  std::vector<PrunedBlob> prune(const PruneOptions& /*options*/) override {
    fail(ErrorCode::kUsage,
         "a registry cannot be pruned from outside; remove names, then run its own garbage collection");
  }

 private:
  struct Mirror {
    Mirror(const std::string& endpoint, const std::string& repository, const NetworkOptions& options)
        : session(endpoint, canonical_registry(host_of(endpoint)), repository, options) {}
    RegistrySession session;
    std::atomic<Clock::time_point> skipped_until{};
  };

  // A path in the mirror's URL goes before the repository's name.
  void add_mirror(std::string url, const Location& location, const NetworkOptions& options) {
    if (url.find("://") == std::string::npos) url.insert(0, "https://");
    if (!url.ends_with('/')) url += '/';
    const size_t path = url.find('/', url.find("://") + 3);
    mirrors_.emplace_back(url.substr(0, path), url.substr(path + 1) + location.path, options);
  }

  template <typename Read>
  std::invoke_result_t<Read, RegistrySession&> from_anywhere(Read&& read) {
    for (Mirror& mirror : mirrors_) {
      if (Clock::now() < mirror.skipped_until.load()) continue;
      try {
        return read(mirror.session);
      } catch (const Error& error) {
        if (is_out_of_disk_space(error)) throw;
        if (error.code() != ErrorCode::kNotFound) mirror.skipped_until = Clock::now() + kMirrorCooldown;
      }
    }
    try {
      return read(origin_);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDenied) throw;
      throw error.with_remedy("the operator can list that server in the setting allowed-registries");
    }
  }

  std::string known_redirect(const std::string& url) {
    const std::lock_guard lock(mutex_);
    const auto found = redirects_.find(url);
    return found == redirects_.end() ? "" : found->second;
  }

  void remember_redirect(const std::string& url, const std::string& target) {
    const std::lock_guard lock(mutex_);
    if (redirects_.size() == kMaxRememberedRedirects) redirects_.clear();
    redirects_[url] = target.size() <= kMaxRememberedUrlBytes ? target : "";
  }

  RegistrySession origin_;
  std::list<Mirror> mirrors_;
  // Guards redirects_, which concurrent reads of blobs look up and change.
  std::mutex mutex_;
  std::map<std::string, std::string> redirects_;
};

}  // namespace

std::unique_ptr<SharedRepository> open_registry(const Location& location, const NetworkOptions& options) {
  check_allowed(location, options.allowed_registries);
  NetworkOptions guarded = options;
  if (!options.allowed_registries.empty()) guarded.guard = nullptr;
  if (!location.guard.empty())
    guarded.guard = std::make_shared<const ConnectionGuard>(ConnectionGuard::decode(location.guard));
  return std::make_unique<Registry>(location, guarded);
}

}  // namespace aenv::repo
