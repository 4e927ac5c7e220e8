#include "image/oci/published.h"

#include "base/sha256.h"
#include "image/oci/listing.h"
#include "image/oci/pull.h"
#include "image/oci/push.h"
#include "storage/layer/import.h"
#include "unit/repo/server.h"
#include "unit/support.h"

namespace aenv::image {
namespace {

using test::reply;
using test::Request;

// A registry that takes only the configuration types of OCI, as Quay does before 3.12.
class StrictRegistry : public testing::Test {
 protected:
  std::string serve(Request& request) {
    const std::string last = request.target.substr(request.target.rfind('/') + 1);
    if (request.method == "POST") return reply(202, "", "Location: /upload");
    if (request.method == "PUT") {
      const bool is_blob = last.starts_with("upload");
      if (!is_blob && !repo::is_image_config(repo::parse_manifest(request.body).config.value()))
        return reply(400);
      objects_[is_blob ? sha256(request.body).to_string() : last] = request.body;
      return reply(201);
    }
    const auto found = objects_.find(last);
    if (found == objects_.end()) return reply(404);
    if (request.headers.contains("range")) return test::reply_with_range(request, found->second);
    return reply(200, request.method == "HEAD" ? "" : found->second,
                 "Docker-Content-Digest: " + sha256(found->second).to_string());
  }

  static store::RecordId add_snapshot(store::Workspace& workspace) {
    const Path file = workspace.folder() / "layer";
    const layer::FileSource raw(make_memory_file("raw", as_bytes(std::string(4 * kKiB, 'x'))), "raw");
    layer::import_raw(raw, {}, open_file(file, O_RDWR | O_CREAT).get(), "layer");
    const store::NewLayer added{file, sha256(read_file(file))};
    const store::LayerRef layer{added.digest, size_of(file)};
    workspace.publish_layers({&added, 1});
    return workspace.publish_record(
        {.disk = {layer}, .disk_size_bytes = 4 * kKiB, .guest = store::GuestState{.device_state = layer}});
  }

  test::Scratch scratch_;
  std::map<std::string, std::string> objects_;
  test::Server server_{[this](Request& request) { return serve(request); }};
  const repo::NetworkOptions network_{.environment = Environment(std::vector<std::string>())};
};

TEST_F(StrictRegistry, ASnapshotTravelsUnderTheStandardTypeAndIsListedWithOneFetch) {
  const std::string place = server_.host() + "/app";
  const auto repository =
      repo::open_repository(repo::parse_reference(place, network_, true).location, network_);
  store::Workspace here(store::Store::open(scratch_ / "here"));
  const store::RecordId id = add_snapshot(here);
  const Digest manifest = push(here, id, *repository, "a", no_progress()).manifest;
  push(here, id, *repository, "b", no_progress());

  const auto fetches = [&] { return std::ranges::count(server_.requests(), "GET", &Request::method); };
  const auto before = fetches();
  const std::vector<ListedName> listed = describe_names(*repository, {"a", "b"});
  EXPECT_EQ(fetches(), before + 1);
  EXPECT_EQ(listed.at(1).name + " " + listed.at(1).kind, "b snapshot");
  EXPECT_EQ(listed.at(0).manifest, manifest);

  store::Workspace there(store::Store::open(scratch_ / "there"));
  EXPECT_EQ(
      pull(there, place + ":a", {.eager = true, .plain_http = true, .network = network_}, no_progress()), id);
}

TEST(NativeLayer, AFilesystemThatGuestsCannotMountIsRefused) {
  const auto check = [](const std::string& type) {
    check_filesystem_type({.annotations = {{"containerd.io/snapshot/overlaybd/blob-fs-type", type}}});
  };
  EXPECT_NO_THROW(check("ext4"));
  test::expect_error(ErrorCode::kDamaged, "its filesystem is xfs", [&] { check("xfs"); });
}

}  // namespace
}  // namespace aenv::image
