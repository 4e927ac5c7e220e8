#include <atomic>

#include "image/oci/push.h"
#include "image/repo/object_repository.h"
#include "storage/layer/writer.h"
#include "support.h"

namespace aenv::lazy {
namespace {

using repo::ByteRange;

// A folder that counts how often a claim is written.
class CountingStore final : public repo::ObjectStore {
 public:
  CountingStore(const Path& root, std::atomic<size_t>& claim_writes)
      : folder_(repo::open_folder({.path = root})), claim_writes_(claim_writes) {}

  void put(const std::string& key, const std::string& content) override {
    if (key.starts_with("claims/")) ++claim_writes_;
    folder_->put(key, content);
  }
  void put_blob(const std::string& key, const repo::Descriptor& blob, int fd) override {
    folder_->put_blob(key, blob, fd);
  }
  std::optional<uint64_t> size_of(const std::string& key) override { return folder_->size_of(key); }
  std::optional<std::string> get(const std::string& key, uint64_t limit_bytes) override {
    return folder_->get(key, limit_bytes);
  }
  void read(const std::string& key, ByteRange range, const repo::Sink& sink,
            const repo::TransferLimit& limit) override {
    folder_->read(key, range, sink, limit);
  }
  std::vector<repo::ObjectInfo> list(const std::string& folder) override { return folder_->list(folder); }
  void remove(const std::string& key, const repo::TransferLimit& limit) override {
    folder_->remove(key, limit);
  }
  void discard_unfinished(const std::string& folder, WallTime before) override {
    folder_->discard_unfinished(folder, before);
  }

 private:
  std::unique_ptr<repo::ObjectStore> folder_;
  std::atomic<size_t>& claim_writes_;
};

class Publishing : public ::testing::Test {
 protected:
  // Pushes the image with one more layer.
  void push_with_layer() {
    const auto seed = static_cast<unsigned>(image.disk.size());
    const Path path = workspace.folder() / std::to_string(seed);
    const UniqueFd file = open_file(path, O_RDWR | O_CREAT | O_EXCL);
    layer::LayerWriter writer(file.get(), "a layer", {.virtual_size_bytes = image.disk_size_bytes});
    writer.write(0, as_bytes(noise(4 * kKiB, seed)));
    writer.seal();
    const store::NewLayer made{path, sha256(read_file(path))};
    workspace.publish_layers({&made, 1});
    image.disk.push_back({made.digest, size_of(path)});
    image::push(workspace, workspace.publish_record(image), *repository, "name", no_progress());
  }
  size_t prune() { return repository->prune({.grace = {}}).size(); }

  Scratch scratch;
  store::Workspace workspace{store::Store::open(scratch / "state")};
  store::Record image{.disk_size_bytes = kMiB};
  std::atomic<size_t> claim_writes = 0;
  CountingStore objects{scratch / "repo", claim_writes};
  std::unique_ptr<repo::SharedRepository> repository =
      repo::open_object_repository(std::make_unique<CountingStore>(scratch / "repo", claim_writes));
};

TEST_F(Publishing, APushWritesItsClaimOnceHoweverManyLayersItHas) {
  for (size_t pushes = 1; pushes <= 4; ++pushes) {
    push_with_layer();
    EXPECT_EQ(claim_writes, pushes);
  }
}

TEST_F(Publishing, APruneSparesABlobUntilItsLastLeaseEndsOrLapses) {
  push_with_layer();
  const Digest blob = repo::parse_manifest(repository->manifest_named("name")).layers.at(0).digest;
  repository->remove_name("name");
  const std::string ended(repo::kLeaseIdDigits, 'a');
  const std::string lapsing(repo::kLeaseIdDigits, 'b');
  const Path lapsing_file = scratch / "repo/leases" / lapsing;
  for (const std::string& id : {ended, lapsing}) repo::set_lease(objects, id, {blob});
  EXPECT_EQ(prune(), 2);  // the manifest and the configuration

  repo::set_lease(objects, ended, {});
  const auto now = std::filesystem::file_time_type::clock::now();
  std::filesystem::last_write_time(lapsing_file, now - repo::kLeaseLife + std::chrono::days(1));
  EXPECT_EQ(prune(), 0);
  std::filesystem::last_write_time(lapsing_file, now - repo::kLeaseLife - std::chrono::days(1));
  EXPECT_EQ(prune(), 1);
  EXPECT_TRUE(objects.list("leases").empty());
}

TEST_F(Publishing, ALeaseMakesNoRepositoryWhereAShareIsNotMounted) {
  expect_error(ErrorCode::kNotFound, "no repository",
               [&] { repo::set_lease(objects, std::string(repo::kLeaseIdDigits, 'a'), {sha256("blob")}); });
  EXPECT_FALSE(path_exists(scratch / "repo"));
}

}  // namespace
}  // namespace aenv::lazy
