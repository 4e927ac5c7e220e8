#include "image/repo/claim.h"

#include <algorithm>
#include <condition_variable>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace aenv::repo {
namespace {

constexpr const char* kFolder = "claims";
constexpr auto kRenewalInterval = kClaimLife / 8;
constexpr auto kAbandonedAfter = std::chrono::hours(24);
constexpr uint64_t kMaxClaimBytes = kGiB;

std::string key_of(const std::string& name) { return fmt::format("{}/{}", kFolder, name); }
const char* prefix_of(Claim::Purpose purpose) {
  return purpose == Claim::Purpose::kPush ? "push-" : "prune-";
}

}  // namespace

void put_digests(ObjectStore& store, const std::string& key, const std::set<Digest>& digests) {
  std::string lines;
  for (const Digest& digest : digests) lines += digest.hex() + "\n";
  store.put(key, lines);
}

std::set<Digest> get_digests(ObjectStore& store, const std::string& key) {
  std::set<Digest> digests;
  const std::string lines = store.get(key, kMaxClaimBytes).value_or("");
  for (const std::string_view line : split(lines, '\n')) {
    if (const auto digest = Digest::from_hex(line)) digests.insert(*digest);
  }
  return digests;
}

Claim::~Claim() {
  renewer_ = {};
  if (name_.empty()) return;
  // ScopeExit ignores a failure here, since a claim that is not removed lapses anyway.
  const ScopeExit release([&] { store_.remove(key_of(name_), {Deadline::after(std::chrono::seconds(5))}); });
}

void Claim::add(const std::set<Digest>& digests) {
  const std::lock_guard lock(mutex_);
  if (renewer_.joinable() && std::ranges::includes(digests_, digests)) return;
  std::set<Digest> all = digests_;
  all.insert(digests.begin(), digests.end());
  if (name_.empty()) name_ = prefix_of(purpose_) + random_hex(32);
  write(all);
  digests_ = std::move(all);
  if (renewer_.joinable()) return;
  renewer_ = std::jthread([this](const std::stop_token& stop) {
    std::condition_variable_any never;
    std::unique_lock held(mutex_);
    while (!never.wait_for(held, stop, kRenewalInterval, [&] { return stop.stop_requested(); })) {
      // ScopeExit ignores a failed renewal. while_unbroken reports it, unless a later renewal succeeds in
      // time.
      const ScopeExit renew([&] { write(digests_); });
    }
  });
}

void Claim::write(const std::set<Digest>& digests) {
  // The wall clock, unlike the steady one, runs on while the host is suspended.
  const WallTime began = wall_time();
  put_digests(store_, key_of(name_), digests);
  if (written_ != WallTime() && wall_time() - written_ > kClaimLife * 3 / 4) broken_ = true;
  written_ = began;
}

Claim::Survey Claim::survey() {
  const std::vector<ObjectInfo> claims = store_.list(kFolder);
  Survey survey{.now = wall_time()};
  {
    const std::lock_guard lock(mutex_);
    for (const ObjectInfo& claim : claims) {
      if (claim.name == name_) survey.now = claim.modified;
    }
  }
  const char* opposite = prefix_of(purpose_ == Purpose::kPush ? Purpose::kPrune : Purpose::kPush);
  for (const ObjectInfo& claim : claims) {
    const bool is_opposite = claim.name.starts_with(opposite);
    const auto age = survey.now - claim.modified;
    if (age > kAbandonedAfter && (is_opposite || claim.name.starts_with(prefix_of(purpose_)))) {
      survey.abandoned_keys.push_back(key_of(claim.name));
    } else if (is_opposite && age <= kClaimLife) {
      survey.claimed.merge(get_digests(store_, key_of(claim.name)));
    }
  }
  return survey;
}

TransferLimit Claim::while_unbroken() {
  const std::lock_guard lock(mutex_);
  if (broken_ || wall_time() - written_ > kClaimLife / 2) {
    fail(ErrorCode::kRetry, "our claim in the repository could not be renewed in time");
  }
  return {Deadline::after(kClaimLife / 4)};
}

}  // namespace aenv::repo
