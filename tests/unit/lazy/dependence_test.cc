#include "image/lazy/dependence.h"

#include "storage/store/volume.h"
#include "support.h"

namespace aenv::lazy {
namespace {

TEST(Dependence, EveryNeededRemoteLayerIsFoundAmongEnoughLayersForSeveralThreads) {
  const Scratch state;
  const store::Store store = store::Store::open(state / "state");
  std::vector<Digest> expected;
  std::string mentions;
  for (int i = 0; i < 3000; ++i) {
    const std::string content = std::to_string(i);
    const cache::Stub stub = stub_for(content);
    const bool is_remote = i % 2 == 0;
    write_file_atomically(store.layer_path(stub.layer), is_remote ? stub.encode() : content,
                          Durability::kCrash);
    if (i % 3 == 0) continue;
    mentions += stub.layer.to_string() + "\n";
    if (is_remote) expected.push_back(stub.layer);
  }
  make_directories(store::volume_folder(store, "saved"));
  write_file_atomically(store::volume_folder(store, "saved") / store::kVolumeFile, mentions);

  std::vector<Digest> found;
  for (const NeededLayer& layer : find_needed_layers(store)) found.push_back(layer.stub.layer);
  EXPECT_THAT(found, ::testing::UnorderedElementsAreArray(expected));
}

}  // namespace
}  // namespace aenv::lazy
