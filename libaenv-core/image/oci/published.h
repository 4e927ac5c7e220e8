#pragma once

#include "image/oci/hints.h"
#include "image/repo/oci.h"
#include "storage/store/record.h"

// The form that images and snapshots have in repositories, as aenv-repository(5) describes it.
namespace aenv::image {

constexpr std::string_view kSnapshotConfigType = "application/vnd.aenv.snapshot.config.v1+json";

// What a layer of a manifest is.
enum class LayerForm {
  kTar,
  kNative,        // overlaybd
  kTurbo,         // overlaybd metadata for a tar layer that is stored beside it
  kAcceleration,  // overlaybd's prefetch trace, which is no part of the disk
};
LayerForm form_of(const repo::Descriptor& layer);

// Throws kDamaged if a native layer's annotation names a filesystem that guests cannot mount.
void check_filesystem_type(const repo::Descriptor& layer);

// Returns the digest of the original tar layer that a turboOCI layer indexes. The manifest does not state
// that tar's size. Returns nullopt for the stock filesystem that some turboOCI images begin with.
std::optional<Digest> turbo_target(const repo::Descriptor& layer);

// Describes a blob that holds `layer` in overlaybd's tar wrapper.
repo::Descriptor describe_blob(const BlobHint& blob, const store::LayerRef& layer);
// The digest of the blob's tail, if the blob ends in a table of checksums (see image/lazy/chunk_sums.h).
std::optional<Digest> tail_of(const repo::Descriptor& blob);

repo::Descriptor describe_trace_layer(std::string_view content);

// Builds an OCI configuration that embeds the record, without the record's origin. `blobs` are the blobs of
// the record's all_layers(), optionally followed by a trace layer.
std::string encode_config(std::string_view record_text, const std::vector<repo::Descriptor>& blobs);
repo::Manifest make_manifest(const store::Record& record, const std::string& config,
                             std::vector<repo::Descriptor> blobs);

// Gives a snapshot's manifest the configuration type of an ordinary image, for registries that refuse other
// types, as Quay does before 3.12. An annotation then says that it is a snapshot.
repo::Manifest with_standard_types(repo::Manifest snapshot);
// Recognises a snapshot by its configuration's type, or by the annotation of with_standard_types.
bool is_snapshot(const repo::Manifest& manifest);

// The text of the record that aenv-push put into a configuration, with `origin` added. Returns nullopt if
// there is no such record, or if another tool has since changed the image's layers.
std::optional<std::string> embedded_record(std::string_view config,
                                           const std::vector<repo::Descriptor>& blobs,
                                           const store::Origin& origin);

}  // namespace aenv::image
