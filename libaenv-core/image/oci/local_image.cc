#include "image/oci/local_image.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/json.h"
#include "base/sha256.h"
#include "base/text.h"
#include "image/oci/file_set.h"
#include "image/oci/image_config.h"
#include "image/oci/stream.h"

namespace aenv::image {
namespace {

using repo::Descriptor;
using Names = std::vector<std::string>;

// "example.org/library/app:v1" also matches "app:v1" and "v1".
bool matches_name(const Names& names, const std::string& wanted) {
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    return name == wanted || name.ends_with("/" + wanted) || name.ends_with(":" + wanted) ||
           ("/" + name).ends_with("/" + wanted + ":latest");
  });
}

// The positions of the images that `name` selects. There are several if they have the same names, as the
// images of one tag for different platforms do.
std::vector<size_t> choose(const std::vector<Names>& images, const std::string& name) {
  if (images.empty()) fail(ErrorCode::kNotFound, "it holds no image");
  const bool alike = std::count(images.begin(), images.end(), images.front()) == std::ssize(images);
  std::vector<size_t> chosen;
  std::set<std::string> tags;
  for (size_t i = 0; i < images.size(); ++i) {
    if (name.empty() ? alike || matches_name(images[i], "latest") : matches_name(images[i], name))
      chosen.push_back(i);
    for (const std::string& tag : images[i]) {
      if (tags.size() < 20) tags.insert(printable(tag));
    }
  }
  const std::string listed = tags.empty() ? "none" : join({tags.begin(), tags.end()}, ", ");
  if (chosen.empty() && !name.empty())
    fail(ErrorCode::kNotFound, "there is no tag '{}'; it has: {}", name, listed);
  if (chosen.empty() || images[chosen.front()] != images[chosen.back()]) {
    fail(ErrorCode::kUsage, "it holds several images; add :TAG with one of: {}", listed);
  }
  return chosen;
}

class LocalImage : public repo::Repository {
 public:
  explicit LocalImage(std::unique_ptr<FileSet> files) : files_(std::move(files)) {}

  std::string manifest_by_digest(const Digest& digest) override {
    return files_->read(file_of(digest), repo::kMaxManifestBytes);
  }

  uint64_t blob_size(const Digest& digest) override {
    return files_->require(file_of(digest)).range.length_bytes;
  }

  void read_blob(const Digest& digest, repo::ByteRange range, const repo::Sink& sink,
                 const repo::TransferLimit& /*limit*/) override {
    repo::read_file_range(files_->require(file_of(digest)), range, sink, "the blob");
  }

  std::optional<repo::FileRange> local_blob(const Digest& digest) override {
    return files_->require(file_of(digest));
  }

 protected:
  [[nodiscard]] virtual std::string file_of(const Digest& digest) const = 0;

  std::unique_ptr<FileSet> files_;
};

class OciLayout final : public LocalImage {
 public:
  using LocalImage::LocalImage;

  std::string manifest_named(const std::string& name) override {
    const repo::Manifest index = with_context("index.json", [&] {
      return repo::parse_manifest(files_->read("index.json", repo::kMaxManifestBytes));
    });
    std::vector<Names> images;
    for (const Descriptor& entry : index.manifests) {
      Names& names = images.emplace_back();
      for (const char* key : {"org.opencontainers.image.ref.name", "io.containerd.image.name"}) {
        if (!entry.annotation(key).empty()) names.push_back(entry.annotation(key));
      }
    }
    const std::vector<size_t> chosen = choose(images, name);
    if (chosen.size() == 1) return repo::fetch_manifest(*this, index.manifests[chosen.front()].digest);
    const Json all = parse_json(files_->read("index.json", repo::kMaxManifestBytes), "index.json");
    Json subset;
    for (const size_t i : chosen) subset["manifests"].push_back(all.at("manifests").at(i));
    return dump_json(subset);
  }

 private:
  [[nodiscard]] std::string file_of(const Digest& digest) const override {
    return "blobs/sha256/" + digest.hex();
  }
};

// The output of `docker save`. This format has no OCI manifest, so one is built from its manifest.json.
class DockerArchive final : public LocalImage {
 public:
  using LocalImage::LocalImage;

  std::string manifest_named(const std::string& name) override {
    const Json list = parse_json(files_->read("manifest.json", repo::kMaxManifestBytes), "manifest.json");
    std::string config_file;
    Names layer_files;
    decoding("manifest.json", [&] {
      std::vector<Names> images;
      for (const Json& image : list)
        images.push_back(optional_field<Names>(image, "RepoTags").value_or(Names()));
      const std::vector<size_t> chosen = choose(images, name);
      if (chosen.size() > 1) fail(ErrorCode::kUsage, "it holds several images that no tag tells apart");
      list.at(chosen.front()).at("Config").get_to(config_file);
      layer_files = optional_field<Names>(list.at(chosen.front()), "Layers").value_or(Names());
    });

    const std::string config = files_->read(config_file, repo::kMaxConfigBytes);
    const std::vector<Digest> diff_ids = ImageConfig::parse(config).diff_ids;
    check_layer_count(layer_files.size(), diff_ids.size());
    // The configuration's file name is the only place where such an archive states the configuration's
    // digest.
    const Digest config_digest = Digest::from_hex(Path(config_file).stem().native()).value_or(sha256(config));
    repo::Manifest manifest{.config = describe(repo::kDockerConfigType, config_file, config_digest)};
    for (size_t i = 0; i < layer_files.size(); ++i) {
      manifest.layers.push_back(
          describe(repo::kOciTarType, layer_files[i], blob_digest(layer_files[i], diff_ids[i])));
    }
    return repo::encode_manifest(manifest);
  }

 private:
  [[nodiscard]] std::string file_of(const Digest& digest) const override { return file_names_.at(digest); }

  Descriptor describe(std::string_view media_type, const std::string& file, const Digest& digest) {
    file_names_[digest] = file;
    return {std::string(media_type), digest, files_->require(file).range.length_bytes};
  }

  Digest blob_digest(const std::string& file, const Digest& diff_id) {
    const repo::FileRange blob = files_->require(file);
    std::array<std::byte, 4> first{};
    if (blob.range.length_bytes >= first.size()) pread_exact(blob.fd, first, blob.range.offset_bytes, file);
    return looks_compressed(first) ? repo::digest_of(blob, file) : diff_id;
  }

  std::map<Digest, std::string> file_names_;
};

}  // namespace

std::unique_ptr<repo::Repository> open_local_image(const Path& path, const Path& scratch_folder) {
  auto files = std::make_unique<FileSet>(path, scratch_folder);
  if (files->find("index.json")) return std::make_unique<OciLayout>(std::move(files));
  if (files->find("manifest.json")) return std::make_unique<DockerArchive>(std::move(files));
  fail(ErrorCode::kDamaged, "it has neither an OCI layout's index.json nor docker save's manifest.json");
}

}  // namespace aenv::image
