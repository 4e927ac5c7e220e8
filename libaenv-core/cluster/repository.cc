#include "cluster/repository.h"

#include "base/json.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/text.h"
#include "image/lazy/dependence.h"
#include "image/oci/pull.h"
#include "image/oci/push.h"
#include "image/oci/secret_guard.h"
#include "storage/store/catalog.h"

namespace aenv::cluster {
namespace {

template <typename Work>
auto as_upstream_failure(const repo::Location& location, Work&& work) try {
  return work();
} catch (const Error& error) {
  if (error.code() == ErrorCode::kDiskFull || error.code() == ErrorCode::kLowDiskSpace) throw;
  fail(ErrorCode::kUpstreamFailed, "the repository {}: {}", location.to_string(), error.what());
}

constexpr std::string_view kForkPrefix = "fork-";
constexpr size_t kForkDigits = 16;
constexpr std::string_view kInUsePrefix = "aenv-in-use-";

std::string_view after(std::string_view prefix, std::string_view tag) {
  return tag.starts_with(prefix) ? tag.substr(prefix.size()) : "";
}

// Tags a manifest that lists these blobs. The manifest has the form of an ordinary image, which every
// registry accepts.
void commit_as_image(repo::Upload& upload, const std::string& tag,
                     const std::vector<repo::Descriptor>& layers) {
  const repo::Platform host = repo::Platform::host();
  Json digests = Json::array();
  for (const repo::Descriptor& layer : layers) digests.push_back(layer.digest.to_string());
  const std::string text = dump_json({{"architecture", host.architecture},
                                      {"os", host.os},
                                      {"rootfs", {{"type", "layers"}, {"diff_ids", digests}}}});
  const repo::Descriptor config{std::string(repo::kOciConfigType), sha256(text), text.size()};
  if (!upload.has_blob(config))
    upload.put_blob(config, make_memory_file("configuration", as_bytes(text)).get());
  upload.commit(tag, repo::encode_manifest({.config = config, .layers = layers}));
}

}  // namespace

std::string ClusterRepository::new_fork_tag() {
  return fmt::format("{}{}", kForkPrefix, random_hex(kForkDigits));
}

std::string ClusterRepository::in_use_tag(const std::string& node, size_t number) {
  return fmt::format("{}{}-{}", kInUsePrefix, node, number);
}

std::optional<store::RecordId> ClusterRepository::template_in(std::string_view tag) {
  return Digest::from_hex(after("aenv-", tag));
}

std::optional<vm::VmId> ClusterRepository::paused_in(std::string_view tag) {
  return vm::VmId::parse(after("paused-", tag));
}

bool ClusterRepository::is_only_for_nodes(std::string_view tag) {
  const std::string_view digits = after(kForkPrefix, tag);
  return tag.starts_with(kInUsePrefix) || (digits.size() == kForkDigits && is_lower_hex(digits));
}

ClusterRepository::ClusterRepository(const std::string& place, repo::NetworkOptions network)
    : network_(std::move(network)) {
  const repo::Reference reference = repo::parse_writable_reference(place, network_, false);
  if (!reference.name.empty() || reference.digest)
    fail(ErrorCode::kUsage, "'{}' is one image; leave out its name to give the repository", place);
  location_ = reference.location;
  // Opening the repository throws now if it is a registry that is not allowed.
  repo::open_repository(location_, network_);
}

std::optional<std::string> ClusterRepository::why_cannot_leave(const vm::VmRecord& vm) const {
  if (!vm.volumes.empty()) return "it has a volume, which cannot leave this node";
  if (!vm.kept.links.empty() || !vm.kept.service_of.empty())
    return "it is linked with other VMs of this node";
  if (!vm.checkpoint.secrets.empty() && !allows_secrets_)
    return "its memory may hold a secret, and this node's aenv-api runs without --with-secrets";
  return std::nullopt;
}

void ClusterRepository::check_secrets(const store::Entry& entry) const {
  if (allows_secrets_) return;
  image::refuse_if_may_hold_secrets(
      entry, "the cluster's repository takes that only if aenv-api runs with --with-secrets");
}

Digest ClusterRepository::push(const store::Store& store, const store::RecordId& id,
                               const std::string& tag) const {
  store::Workspace workspace(store);
  const auto record = store::find_record(store, id);
  if (record) check_secrets({id, *record});
  const Digest manifest = as_upstream_failure(location_, [&] {
    return image::push(workspace, id, *repo::open_repository(location_, network_), tag, no_progress())
        .manifest;
  });
  if (record) lazy::note_pushed(store, id, record->all_layers());
  return manifest;
}

store::RecordId ClusterRepository::pull(store::Workspace& workspace, const Digest& manifest) const {
  return as_upstream_failure(location_, [&] {
    return image::pull(workspace, repo::Reference{location_, "", manifest}.to_string(), {.network = network_},
                       no_progress());
  });
}

std::optional<store::RecordId> ClusterRepository::pull_if_named(store::Workspace& workspace,
                                                                const std::string& tag) const {
  return as_upstream_failure(location_, [&]() -> std::optional<store::RecordId> {
    try {
      if (!repo::is_valid_name(tag)) return std::nullopt;
      return image::pull(workspace, repo::Reference{location_, tag}.to_string(), {.network = network_},
                         no_progress());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
      return std::nullopt;
    }
  });
}

void ClusterRepository::drop(const std::string& tag) const {
  as_upstream_failure(location_, [&] {
    const auto repository = repo::open_repository(location_, network_);
    try {
      repository->remove_name(tag);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
      // A folder that is not mounted seems to lack the tag too, but the tag will be back with the mount.
      // Listing the names throws in that case, so the tag does not count as removed.
      if (location_.kind == repo::Location::Kind::kFolder) repository->list_names();
    }
  });
}

std::optional<std::string> ClusterRepository::manifest_named(const std::string& tag) const try {
  return repo::open_repository(location_, network_)->manifest_named(tag);
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotFound) throw;
  return std::nullopt;
}

bool ClusterRepository::lacks(const std::string& tag) const {
  return !manifest_named(tag) &&
         !std::ranges::binary_search(repo::open_repository(location_, network_)->list_names(), tag);
}

void ClusterRepository::restore(const std::string& tag, const Digest& manifest,
                                const std::optional<std::string>& copy) const {
  const auto repository = repo::open_repository(location_, network_);
  const std::string text =
      copy && sha256(*copy) == manifest ? *copy : repo::fetch_manifest(*repository, manifest);
  repository->start_upload()->commit(tag, text);
}

bool ClusterRepository::tag_blobs(const std::string& tag, const std::map<Digest, uint64_t>& blobs) const {
  const auto repository = repo::open_repository(location_, network_);
  const auto upload = repository->start_upload();
  std::vector<repo::Descriptor> layers;
  for (const auto& [digest, size_bytes] : blobs)
    layers.push_back({std::string(repo::kOciTarType), digest, size_bytes});
  try {
    commit_as_image(*upload, tag, layers);
    return true;
  } catch (const Error&) {
    if (std::erase_if(layers, [&](const repo::Descriptor& layer) { return !upload->has_blob(layer); }) == 0)
      throw;
  }
  if (!layers.empty()) commit_as_image(*upload, tag, layers);
  return false;
}

uint64_t ClusterRepository::prune() const try {
  if (location_.kind == repo::Location::Kind::kRegistry) return 0;
  uint64_t freed_bytes = 0;
  // Recent blobs are spared, so that the retry of a failed push need not upload them again.
  for (const repo::PrunedBlob& blob :
       repo::open_repository(location_, network_)->prune({.older_than = std::chrono::hours(1)}))
    freed_bytes += blob.size_bytes;
  return freed_bytes;
} catch (const Error& error) {
  // kNotFound means that nothing has been pushed yet.
  if (error.code() != ErrorCode::kNotFound) throw;
  return 0;
}

}  // namespace aenv::cluster
