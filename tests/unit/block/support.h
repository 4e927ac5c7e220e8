#pragma once

#include <sys/stat.h>

#include "storage/block/disk.h"
#include "unit/layer/support.h"

namespace aenv::block::test {

using namespace layer::test;

constexpr uint64_t kBootIdAt = 512 + 24;

class WritableDisk : public ::testing::Test {
 protected:
  void SetUp() override {
    layers_ = {write_random_layer(scratch_ / "base", model_, dice_, 40)};
    open();
  }
  void TearDown() override {
    if (disk_) disk_->close();
  }

  // Closing syncs nothing, so this is also all that the death of the daemon does.
  void open(const std::string& name = "upper") {
    if (disk_) disk_->close();
    auto folder = std::make_unique<UpperFolder>(scratch_ / name);
    UpperFolder::Contents contents = folder->open(layers_, 0, stacks_);
    disk_ = std::make_shared<Disk>(std::move(folder), std::move(contents), no_progress());
  }

  // Begins again, with an empty disk.
  void start_empty(uint64_t size_bytes) {
    disk_->close();
    remove_tree(scratch_ / "upper");
    model_ = Bytes(size_bytes);
    layers_ = {write_random_layer(next_layer(), model_, dice_, 0)};
    open();
  }

  void write(uint64_t offset, uint64_t length) {
    const Bytes data = dice_.bytes(length);
    disk_->write(offset, data);
    put(model_, offset, data);
  }

  void zero(uint64_t offset, uint64_t length) {
    disk_->zero(offset, length);
    put(model_, offset, Bytes(length));
  }

  void change(int count) {
    for (int i = 0; i < count; ++i) {
      const auto range = dice_.range(model_.size(), std::array<uint64_t, 3>{1, 512, 4096}[dice_.below(3)]);
      if (dice_.below(3) != 0) {
        write(range.offset, range.length);
      } else {
        zero(range.offset, range.length);
      }
    }
  }

  Path next_layer() { return scratch_ / fmt::format("sealed-{}", ++names_); }
  void restack(const std::function<void(bool)>& on_cut = [](bool) {}) {
    const Path path = next_layer();
    if (disk_->restack(path, on_cut)) layers_.push_back(path);
  }

  void copy_folder(const std::string& to) {
    remove_tree(scratch_ / to);
    std::filesystem::copy(scratch_ / "upper", scratch_ / to);
  }

  void reboot(const std::string& folder) {
    for (const std::string& name : list_directory(scratch_ / folder)) {
      if (!name.ends_with(".index")) continue;
      pwrite_all(open_file(scratch_ / folder / name, O_WRONLY).get(), as_bytes("earlier"), kBootIdAt, name);
    }
  }

  // What the disk would read as if the power failed now, and took every index entry that is not synced.
  Bytes after_power_cut() {
    copy_folder("cut");
    reboot("cut");
    auto folder = std::make_unique<UpperFolder>(scratch_ / "cut");
    UpperFolder::Contents contents = folder->open({}, 0, stacks_);
    const auto disk = std::make_shared<Disk>(std::move(folder), std::move(contents), no_progress());
    Bytes bytes(model_.size());
    disk->read(0, bytes);
    disk->close();
    return bytes;
  }

  [[nodiscard]] struct stat status_of(const std::string& name) const {
    struct stat status {};
    EXPECT_EQ(::stat((scratch_ / name).c_str(), &status), 0) << name;
    return status;
  }

  Scratch scratch_;
  Dice dice_{1};
  Bytes model_ = Bytes(kMiB);
  StackCache stacks_;
  std::vector<Path> layers_;
  std::shared_ptr<Disk> disk_;
  int names_ = 0;
};

}  // namespace aenv::block::test
