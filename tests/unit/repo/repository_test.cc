#include <future>

#include "base/sha256.h"
#include "image/repo/claim.h"
#include "image/repo/object_repository.h"
#include "unit/support.h"

namespace aenv::repo {
namespace {

using test::expect_error;

Reference parse(std::string_view text) { return parse_reference(text, {.s3_endpoint = "s3.test/"}, false); }

TEST(Reference, ShortNamesMeanDockerHub) {
  EXPECT_EQ(parse("python").to_string(), "docker://docker.io/library/python:latest");
  EXPECT_EQ(parse("docker://python:3.12").to_string(), "docker://docker.io/library/python:3.12");
  EXPECT_EQ(parse("team/app").to_string(), "docker://docker.io/team/app:latest");
  EXPECT_EQ(parse("Index.Docker.IO/python").location, parse("python").location);
  EXPECT_EQ(parse("python").location.endpoint, "https://registry-1.docker.io");
}

TEST(Reference, AHostHasADotOrAPort) {
  EXPECT_EQ(parse("localhost/app").location.endpoint, "https://localhost");
  EXPECT_EQ(parse("host:5000/a/b").to_string(), "docker://host:5000/a/b:latest");
  EXPECT_EQ(parse("[::1]:5000/a:V1").to_string(), "docker://[::1]:5000/a:V1");
  const Reference pinned = parse("a.test/b:tag@" + sha256("").to_string());
  EXPECT_EQ(pinned.digest, sha256(""));
  EXPECT_EQ(pinned.name, "tag");
}

TEST(Reference, MistakesAreUsageErrors) {
  for (const char* text :
       {"", "App", "a//b", "a/../b", "a:", "a:b c", "a@sha256:12", "a@sha512:12", "./layout", "/abs/path",
        "https://a.test/b", "user@a.test/b", "a.test/b?x", "s3://", "s3://b/../c", "dir:"}) {
    SCOPED_TRACE(text);
    expect_error(ErrorCode::kUsage, text, [&] { parse(text); });
  }
}

TEST(Reference, ALocationSurvivesBeingStored) {
  for (const char* text :
       {"a.test/b", "s3://bucket", "s3://bucket/a b,c//d/:name", "dir:/a:b/c,d%\n\xff@e:name"}) {
    const Location location = parse(text).location;
    EXPECT_EQ(Location::decode(location.encode()), location) << text;
  }
  EXPECT_EQ(parse("s3://bucket/a//b/:name").location.path, "a/b");
  EXPECT_EQ(parse("s3://bucket").location.endpoint, "https://s3.test");
  EXPECT_EQ(parse("dir:/a:b/c").location.path, "/a:b/c");
  expect_error(ErrorCode::kDamaged, "not the location", [] { Location::decode("ftp,,,,"); });
}

// A folder that lets a test act just before each write or removal.
class WatchedStore final : public ObjectStore {
 public:
  WatchedStore(const Path& root, std::function<void(const std::string&)> before)
      : inner_(open_folder({.path = root})), before_(std::move(before)) {}

  std::optional<uint64_t> size_of(const std::string& key) override { return inner_->size_of(key); }
  std::optional<std::string> get(const std::string& key, uint64_t limit) override {
    return inner_->get(key, limit);
  }
  void read(const std::string& key, ByteRange range, const Sink& sink, const TransferLimit& limit) override {
    inner_->read(key, range, sink, limit);
  }
  std::vector<ObjectInfo> list(const std::string& folder) override { return inner_->list(folder); }
  void put(const std::string& key, const std::string& content) override {
    before_("put " + key);
    inner_->put(key, content);
  }
  void put_blob(const std::string& key, const Descriptor& blob, int fd) override {
    inner_->put_blob(key, blob, fd);
  }
  void remove(const std::string& key, const TransferLimit& limit) override {
    before_("remove " + key);
    inner_->remove(key, limit);
  }
  void discard_unfinished(const std::string&, WallTime) override {}

 private:
  std::unique_ptr<ObjectStore> inner_;
  std::function<void(const std::string&)> before_;
};

// It begins with a blob that no name needs, and that a push is about to want.
class PruneRace : public ::testing::Test {
 protected:
  PruneRace() { send(*repository_->start_upload()); }

  void send(Upload& upload) {
    if (!upload.has_blob(blob_)) upload.put_blob(blob_, make_memory_file("blob", as_bytes("content")).get());
  }
  void commit(Upload& upload) { upload.commit("name", encode_manifest({.config = blob_})); }
  void push() {
    const auto upload = repository_->start_upload();
    send(*upload);
    commit(*upload);
  }
  size_t prune(std::function<void(const std::string&)> before) {
    return open_object_repository(std::make_unique<WatchedStore>(scratch_.path(), std::move(before)))
        ->prune({})
        .size();
  }
  void expect_whole() {
    const Manifest manifest = parse_manifest(repository_->manifest_named("name"));
    EXPECT_EQ(fetch_small_blob(*repository_, manifest.config.value(), 100), "content");
  }

  test::Scratch scratch_;
  Descriptor blob_{"type", sha256("content"), 7};
  std::unique_ptr<SharedRepository> repository_ =
      open_object_repository(open_folder({.path = scratch_.path()}));
};

TEST_F(PruneRace, WhatAPushHasFoundIsSpared) {
  const auto upload = repository_->start_upload();
  send(*upload);
  EXPECT_EQ(prune([](const std::string&) {}), 0);
  commit(*upload);
  expect_whole();
}

TEST_F(PruneRace, APushThatEndsAfterThePruneFirstReadTheNamesIsSpared) {
  const auto push_meanwhile = [&](const std::string& step) {
    if (step.starts_with("put claims/prune-")) push();
  };
  EXPECT_EQ(prune(push_meanwhile), 0);
  expect_whole();
}

TEST_F(PruneRace, APushThatComesTooLateWaitsAndSendsTheBlobAgain) {
  std::future<void> pushing;
  const auto push_meanwhile = [&](const std::string& step) {
    if (!step.starts_with("remove objects/")) return;
    pushing = std::async(std::launch::async, [&] { push(); });
    EXPECT_EQ(pushing.wait_for(Milliseconds(300)), std::future_status::timeout);
  };
  EXPECT_EQ(prune(push_meanwhile), 1);
  pushing.get();
  expect_whole();
}

TEST_F(PruneRace, APushThatAnotherReplacesUnseenHasItsGrace) {
  const auto push_meanwhile = [&](const std::string& step) {
    if (step == "put names/name") push();
  };
  const auto other = open_object_repository(std::make_unique<WatchedStore>(scratch_.path(), push_meanwhile));
  const Descriptor other_blob{"type", sha256("other"), 5};
  {
    const auto upload = other->start_upload();
    upload->put_blob(other_blob, make_memory_file("blob", as_bytes("other")).get());
    upload->commit("name", encode_manifest({.config = other_blob}));
  }
  EXPECT_TRUE(repository_->prune({}).empty());
  EXPECT_EQ(repository_->prune({.grace = {}}).size(), 2);
}

TEST_F(PruneRace, APushWhoseClaimLapsedDoesNotMoveTheName) {
  const auto upload = repository_->start_upload();
  send(*upload);
  const Path claim = scratch_ / "claims" / list_directory(scratch_ / "claims").at(0);
  std::filesystem::last_write_time(claim, std::filesystem::last_write_time(claim) - 2 * kClaimLife);
  EXPECT_EQ(prune([](const std::string&) {}), 1);
  expect_error(ErrorCode::kRetry, "was removed while we pushed", [&] { commit(*upload); });
  EXPECT_TRUE(repository_->list_names().empty());
}

}  // namespace
}  // namespace aenv::repo
