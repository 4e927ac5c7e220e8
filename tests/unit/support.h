#pragma once

// What unit tests of every folder share.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "base/file.h"
#include "base/random.h"

namespace aenv::test {

// A folder that goes away with the test.
class Scratch {
 public:
  Scratch() { make_directories(path_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { remove_tree(path_); }

  [[nodiscard]] const Path& path() const { return path_; }
  Path operator/(const std::string& name) const { return path_ / name; }

 private:
  Path path_ = ::testing::TempDir() + "aenv test, " + random_hex(12);
};

template <typename Work>
void expect_error(ErrorCode code, const std::string& words, const Work& work) {
  try {
    work();
    ADD_FAILURE() << "no error, where one should say: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(name_of(error.code()), name_of(code)) << error.what();
    EXPECT_THAT(error.what(), ::testing::HasSubstr(words));
  }
}

}  // namespace aenv::test
