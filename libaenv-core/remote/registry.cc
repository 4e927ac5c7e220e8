#include "remote/registry.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <set>

#include "base/json.h"
#include "base/sha256.h"
#include "base/text.h"
#include "remote/guard.h"
#include "remote/registry_session.h"
#include "remote/url.h"

namespace aenv::remote {
namespace {

constexpr uint64_t kMaxTagPageBytes = 64 * kMiB;
constexpr size_t kMaxRememberedRedirects = 4096;
// A mirror that failed is left alone for this long.
constexpr auto kMirrorRest = std::chrono::seconds(60);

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
  fail(ErrorKind::kFailed, "{}/{} is not among the allowed-registries: {}", location.host, location.path,
       join(allowed, ", "));
}

std::string get_manifest(RegistrySession& session, const std::string& tag_or_digest) {
  const std::string accept = fmt::format("Accept: {}, {}, {}, {}", kOciManifestType, kOciIndexType,
                                         kDockerManifestType, kDockerIndexType);
  HttpResponse response = session.demand({.url = session.url("manifests/" + tag_or_digest),
                                          .headers = {accept},
                                          .max_body_bytes = kMaxManifestBytes});
  // The digest of a signed schema 1 manifest leaves out the signature, and that format gets its own error.
  const std::string claimed = response.header("docker-content-digest");
  if (claimed.starts_with("sha256:") && claimed != sha256(response.body).to_string() &&
      response.header("content-type").find("prettyjws") == std::string::npos) {
    fail(ErrorKind::kDamaged, "the manifest has the digest {}, not {}", sha256(response.body).to_string(),
         printable(claimed));
  }
  return std::move(response.body);
}

// The target of a Link header's rel="next", or nothing.
std::string next_page(const HttpResponse& response) {
  const std::string link = response.header("link");
  const size_t relation = link.find("next", link.find('>'));
  const size_t open = link.rfind('<', relation);
  if (relation == std::string::npos || open == std::string::npos) return "";
  return resolve_url(response.url, link.substr(open + 1, link.find('>', open) - open - 1));
}

// A registry keeps unreferenced blobs until its own collection, so an upload has nothing to hold.
class RegistryUpload final : public Upload {
 public:
  explicit RegistryUpload(RegistrySession& session) : session_(session) {
    session_.need_actions("pull,push");
  }

  bool has_blob(const Descriptor& blob) override {
    const HttpResponse response =
        session_.send({.method = "HEAD", .url = session_.url("blobs/" + blob.digest.to_string())});
    // Anything else, such as a signed URL that refuses HEAD, only costs an upload.
    return response.ok();
  }

  void put_blob(const Descriptor& blob, int fd) override {
    for (int attempt = 1;; ++attempt) {
      const HttpResponse opened = session_.demand({.method = "POST", .url = session_.url("blobs/uploads/")});
      const std::string url = resolve_url(opened.url, opened.header("location"));
      const HttpResponse response = session_.send({.method = "PUT",
                                                   .url = with_query(url, "digest", blob.digest.to_string()),
                                                   .headers = {"Content-Type: application/octet-stream"},
                                                   .body_file = FileRange{fd, {0, blob.size_bytes}}});
      if (response.ok()) return;
      // A registry that saw part of a cut upload refuses to take it from the start, but takes a new one.
      const bool spoilt = response.status == 400 || response.status == 404 || response.status == 416;
      if (!spoilt || attempt == kUploadAttempts)
        throw Error(ErrorKind::kFailed, registry_error(response).what());
    }
  }

  void commit(const std::string& name, const std::string& manifest) override {
    session_.demand({.method = "PUT",
                     .url = session_.url("manifests/" + name),
                     .headers = {fmt::format("Content-Type: {}", kOciManifestType)},
                     .body = manifest});
  }

 private:
  static constexpr int kUploadAttempts = 3;
  RegistrySession& session_;
};

class Registry final : public SharedRepository {
 public:
  Registry(const Location& location, const NetworkOptions& options)
      : origin_(location.endpoint, location.host, location.path, options) {
    NetworkOptions impatient = options;
    impatient.guard = nullptr;  // A mirror is the operator's choice.
    impatient.retries = std::min(options.retries, 1U);
    for (const std::string& entry : options.registry_mirrors) {
      const size_t equals = entry.find('=');
      const std::string_view registry =
          equals == std::string::npos ? kDockerHub : std::string_view(entry).substr(0, equals);
      if (canonical_registry(trim(registry)) == location.host) {
        add_mirror(std::string(trim(std::string_view(entry).substr(equals + 1))), location, impatient);
      }
    }
  }

  std::string manifest_named(const std::string& name) override {
    return from_anywhere([&](RegistrySession& session) { return get_manifest(session, name); });
  }

  std::string manifest_by_digest(const Digest& digest) override { return manifest_named(digest.to_string()); }

  // Not by HEAD, which a signed URL may refuse.
  uint64_t blob_size(const Digest& digest) override {
    return from_anywhere([&](RegistrySession& session) {
      const HttpResponse response = session.demand({.url = session.url("blobs/" + digest.to_string()),
                                                    .range = ByteRange{0, 1},
                                                    .sink = [](ByteView) {}});
      const std::string stated = response.header(response.status == 206 ? "content-range" : "content-length");
      const auto size_bytes = parse_unsigned(stated.substr(stated.find('/') + 1));
      if (!size_bytes) fail(ErrorKind::kDamaged, "{} does not state the blob's size", host_of(response.url));
      return *size_bytes;
    });
  }

  void read_blob(const Digest& digest, ByteRange range, const Sink& sink, const Patience& patience) override {
    // Whoever is asked next goes on where the last one stopped.
    const Sink advancing = [&](ByteView bytes) {
      sink(bytes);
      range = {range.offset_bytes + bytes.size(), range.length_bytes - bytes.size()};
    };
    from_anywhere([&](RegistrySession& session) {
      const std::string url = session.url("blobs/" + digest.to_string());
      const auto request = [&](std::string target) {
        return HttpRequest{.url = std::move(target), .range = range, .sink = advancing, .patience = patience};
      };
      // A signed URL saves a round trip for each range, until it expires or its server goes away.
      if (const std::string shortcut = known_redirect(url); !shortcut.empty()) {
        ScopeExit forget([&] { remember_redirect(url, ""); });
        if (session.send(request(shortcut)).ok()) return forget.dismiss();
      }
      const HttpResponse response = session.demand(request(url));
      if (origin_of(response.url) != origin_of(url)) remember_redirect(url, response.url);
    });
  }

  std::unique_ptr<Upload> start_upload() override { return std::make_unique<RegistryUpload>(origin_); }

  std::vector<std::string> list_names() override {
    std::set<std::string> names;
    for (std::string url = origin_.url("tags/list"); !url.empty();) {
      const HttpResponse page = origin_.demand({.url = url, .max_body_bytes = kMaxTagPageBytes});
      const size_t known = names.size();
      decoding("the list of tags", [&] {
        const auto tags = optional_field<std::vector<std::string>>(parse_json(page.body, "page"), "tags");
        if (tags) std::copy_if(tags->begin(), tags->end(), std::inserter(names, names.end()), is_valid_name);
      });
      url = names.size() == known ? "" : next_page(page);
    }
    return {names.begin(), names.end()};
  }

  void remove_name(const std::string& name) override {
    origin_.need_actions("pull,push,delete");
    const std::string manifest = get_manifest(origin_, name);
    const auto remove = [&](const std::string& tag_or_digest) {
      return origin_.send({.method = "DELETE", .url = origin_.url("manifests/" + tag_or_digest)});
    };
    if (remove(name).ok()) return;
    // Many registries delete only by digest, which takes every tag of the manifest with it.
    for (const std::string& other : list_names()) {
      if (other != name && get_manifest(origin_, other) == manifest) {
        fail(ErrorKind::kFailed, "this registry cannot remove a tag alone, and '{}' would go with it", other);
      }
    }
    const HttpResponse response = remove(sha256(manifest).to_string());
    if (!response.ok()) throw registry_error(response);
  }

  std::vector<PrunedBlob> prune(const PruneOptions& /*options*/) override {
    fail(ErrorKind::kUsage,
         "a registry cannot be pruned from outside; remove names, then run its own garbage collection");
  }

 private:
  struct Mirror {
    Mirror(const std::string& endpoint, const std::string& repository, const NetworkOptions& options)
        : session(endpoint, canonical_registry(host_of(endpoint)), repository, options) {}
    RegistrySession session;
    std::atomic<Clock::time_point> resting_until{};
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
      if (Clock::now() < mirror.resting_until.load()) continue;
      try {
        return read(mirror.session);
      } catch (const Error& error) {
        if (error.error_number() == ENOSPC) throw;  // the sink's fault, not the mirror's
        if (error.kind() != ErrorKind::kNotFound) mirror.resting_until = Clock::now() + kMirrorRest;
      }
    }
    try {
      return read(origin_);
    } catch (const ConnectionDenied& denial) {
      throw ConnectionDenied(fmt::format(
          "{}; the operator can list the registry in the setting allowed-registries", denial.what()));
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
    redirects_[url] = target;
  }

  RegistrySession origin_;
  std::list<Mirror> mirrors_;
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

}  // namespace aenv::remote
