#include "unit/block/support.h"

namespace aenv::block {
namespace {

namespace fs = std::filesystem;
using test::reads_as;
using test::WritableDisk;

TEST_F(WritableDisk, ACopyMadeOfLinksIsNotTakenForACut) {
  change(20);
  fs::copy(scratch_ / "upper", scratch_ / "backup",
           fs::copy_options::recursive | fs::copy_options::create_hard_links);
  open();
  change(5);
  restack();
  EXPECT_TRUE(reads_as(layer::Stack::open(layers_), model_));
}

TEST_F(WritableDisk, ACutThatHadOnlyLinkedItsLayerIsCompletedThoughTheDaemonDiesTwice) {
  change(20);
  const test::Bytes at_cut = model_;
  const Path layer = next_layer();
  open_file(scratch_ / "upper/.cutting", O_WRONLY | O_CREAT);
  fs::create_hard_link(scratch_ / "upper/0.data", layer);
  open();
  // The second death comes before the next generation has been made.
  for (const char* name : {"upper/1.data", "upper/1.index"}) remove_tree(scratch_ / name);
  open();
  change(20);
  EXPECT_TRUE(disk_->restack(layer, [](bool) {}));
  layers_.push_back(layer);
  EXPECT_TRUE(reads_as(layer::Stack::open(layers_), at_cut));
  EXPECT_TRUE(reads_as(*disk_, model_));
}

}  // namespace
}  // namespace aenv::block
