#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/error.h"

// The limits on a build's inputs. aenv-template(5) lists them under LIMITS.
namespace aenv::build {

constexpr size_t kMaxRecipeFileBytes = 16 * kMiB;
constexpr size_t kMaxInstructions = 100'000;
constexpr size_t kMaxInstructionBytes = kMiB;  // without its here-documents
constexpr size_t kMaxFlags = 1000;             // of one instruction
constexpr size_t kMaxDocuments = 1000;         // of one instruction
constexpr size_t kMaxSources = 10'000;         // of one instruction
constexpr size_t kMaxFiles = 2'000'000;        // of one instruction
constexpr size_t kMaxStages = 4096;
constexpr size_t kMaxVariables = 100'000;  // of one stage, and of the --build-arg options
constexpr size_t kMaxSecrets = 1000;
constexpr size_t kMaxVolumes = 1000;
constexpr size_t kMaxExpandedBytes = 16 * kMiB;  // of one word or here-document
constexpr size_t kMaxNesting = 64;               // of ${...}
constexpr size_t kMaxPathBytes = 4095;           // also of a pattern, a user or a mode
constexpr size_t kMaxIgnoreFileBytes = 2 * kMiB;
constexpr uint64_t kMaxDownloadBytes = 64 * kGiB;  // of one instruction

// Throws kDamaged if `count` is over `limit`. `what` is the plural noun for the message, such as "stages".
inline void check_limit(uint64_t count, uint64_t limit, std::string_view what) {
  if (count > limit) fail(ErrorCode::kDamaged, "it is over the limit of {} {}", limit, what);
}

// Bounds work that grows with the product of several inputs, each of which is within its own limit. A unit is
// about the cost of copying one byte.
class Budget {
 public:
  // The cost of one element of a container, in addition to the length of its text.
  static constexpr uint64_t kEntryUnits = 128;

  // `refusal` is the message of the kDamaged error that `spend` throws once the units have run out.
  Budget(uint64_t units, std::string refusal) : allowed_(units), refusal_(std::move(refusal)) {}

  // The budget for all the expanding, matching and copying that planning one build does.
  static Budget for_plan() {
    return {256 * kMiB,
            "the build's variables and settings are over the limit of 256 MiB, counted at each use"};
  }

  void spend(uint64_t units) {
    spent_ += units;
    if (spent_ > allowed_) throw Error(ErrorCode::kDamaged, refusal_);
  }
  void grant(uint64_t units) { allowed_ += units; }
  [[nodiscard]] uint64_t spent() const { return spent_; }

 private:
  uint64_t allowed_;
  uint64_t spent_ = 0;
  std::string refusal_;
};

// Returns the cost, in Budget's units, of copying a container of strings or of pairs of strings.
template <typename Container>
uint64_t cost_of(const Container& container) {
  uint64_t units = 0;
  for (const auto& member : container) {
    if constexpr (requires { member.second; }) {
      units += Budget::kEntryUnits + member.first.size() + member.second.size();
    } else {
      units += Budget::kEntryUnits + member.size();
    }
  }
  return units;
}

}  // namespace aenv::build
