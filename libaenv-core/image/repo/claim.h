#pragma once

#include <mutex>
#include <set>
#include <thread>

#include "image/repo/object_store.h"

namespace aenv::repo {

// Tells other clients of an object store which objects this one means to use, or to remove. Each side writes
// its own claim before it reads the other's, so at least one of the two sees the conflict. A claim is renewed
// in the background, and lapses soon after its holder dies. Thread-safe.
class Claim {
 public:
  enum class Purpose { kPush, kPrune };

  Claim(ObjectStore& store, Purpose purpose) : store_(store), purpose_(purpose) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  // Adds these digests to the claim and writes it, unless it lists them all already.
  void add(const std::set<Digest>& digests);

  struct Survey {
    std::set<Digest> claimed;  // by other clients, for the opposite purpose
    WallTime now;              // by the store's clock if the claim has been written, else by ours
    std::vector<std::string> abandoned_keys;  // of claims that lapsed so long ago that nobody will renew them
  };
  Survey survey();

  // Returns the deadline for a request that is safe only if the claim has never lapsed. Throws kRetry if the
  // claim may have lapsed.
  TransferLimit while_unbroken();

 private:
  void write(const std::set<Digest>& digests);

  ObjectStore& store_;
  const Purpose purpose_;
  // Guards the members below, and is held during each write. Otherwise a renewal could overwrite the claim
  // with a list that lacks what `add` has just written.
  std::mutex mutex_;
  std::string name_;
  std::set<Digest> digests_;
  WallTime written_;  // when the last successful write began
  bool broken_ = false;
  std::jthread renewer_;
};

// Claims and leases list digests in hex, one to a line.
void put_digests(ObjectStore& store, const std::string& key, const std::set<Digest>& digests);
std::set<Digest> get_digests(ObjectStore& store, const std::string& key);

// After this long without renewal, a claim counts for nothing.
constexpr std::chrono::seconds kClaimLife{120};

}  // namespace aenv::repo
