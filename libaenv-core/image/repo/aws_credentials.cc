#include "image/repo/aws_credentials.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/sha256.h"
#include "image/repo/aws_key_chain.h"
#include "image/repo/timed_lock.h"

namespace aenv::repo {
namespace {

constexpr size_t kMaxSharedKeys = 256;
// EC2 has the next key ready at least this long before the last one expires.
constexpr WallTime::duration kMaxRenewalLead = std::chrono::minutes(5);
// How long we keep using a key before the next attempt to renew it, if its source has failed or has returned
// an expired key.
constexpr WallTime::duration kRenewalPause = std::chrono::seconds(10);

WallTime renewal_time(const AwsKey& key, WallTime now) {
  if (!key.expires) return WallTime::max();
  // A key that seems to have expired is still used, and S3 decides: our clock may be ahead, and AWS extends
  // keys during its own outages.
  if (*key.expires <= now) return now + kRenewalPause;
  return *key.expires - std::min(kMaxRenewalLead, (*key.expires - now) / 2);
}

Digest fingerprint(const AwsProfile& profile, const Environment& environment,
                   const std::string& metadata_url) {
  std::string text = metadata_url + "\n" + environment.encode();
  for (const auto& [title, keys] : profile.sections) {
    for (const auto& [key, value] : keys) text += fmt::format("\n{}\n{}\n{}", title, key, value);
  }
  return sha256(text);
}

}  // namespace

class AwsCredentials::SharedKey {
 public:
  struct State {
    std::optional<AwsKey> key;
    WallTime renewal;
    uint64_t searches = 0;         // how many searches have ended
    std::optional<Error> failure;  // of the last search
  };

  static std::shared_ptr<SharedKey> of(const Digest& fingerprint) {
    // Keeps two threads from making separate SharedKeys for one fingerprint.
    static std::mutex mutex;
    static std::map<Digest, std::shared_ptr<SharedKey>> all;
    const std::scoped_lock lock(mutex);
    if (all.size() == kMaxSharedKeys && !all.contains(fingerprint)) all.clear();
    std::shared_ptr<SharedKey>& shared = all[fingerprint];
    if (!shared) shared = std::make_shared<SharedKey>();
    return shared;
  }

  State get() {
    const std::scoped_lock lock(mutex_);
    return state_;
  }

  // Call it only with `search` held.
  void set(State state) {
    const std::scoped_lock lock(mutex_);
    state_ = std::move(state);
  }

  // Held while the sources are asked, so that threads do not each fetch a key of their own.
  std::timed_mutex search;

 private:
  // Keeps `get` from copying a half-written state. Unlike `search`, it is never held for long.
  std::mutex mutex_;
  State state_;
};

AwsCredentials::AwsCredentials(const AwsProfile& profile, NetworkOptions options,
                               std::string default_metadata_url, std::function<WallTime()> clock)
    : options_(std::move(options)),
      default_metadata_url_(std::move(default_metadata_url)),
      clock_(std::move(clock)),
      shared_(SharedKey::of(fingerprint(profile, options_.environment, default_metadata_url_))) {}

AwsKey AwsCredentials::current(const TransferLimit& limit) {
  const SharedKey::State state = shared_->get();
  const WallTime now = clock_();
  if (state.key && now < state.renewal) return *state.key;
  if (!state.key || state.key->expires <= now) {
    const auto lock = lock_within(shared_->search, limit, "a key for AWS");
    return renew(state.searches, false, limit);
  }

  const std::unique_lock lock(shared_->search, std::try_to_lock);
  if (!lock) return *state.key;
  // The request that renews the key for all threads must not spend its whole deadline on a source that hangs.
  constexpr auto kMaxEarlyWait = std::chrono::seconds(10);
  try {
    return renew(state.searches, false,
                 {std::min(limit.deadline, Deadline::after(kMaxEarlyWait)), limit.stop});
  } catch (const Error&) {
    SharedKey::State later = shared_->get();
    later.renewal = std::min(clock_() + kRenewalPause, state.key->expires.value());
    shared_->set(std::move(later));
    return *state.key;
  }
}

AwsKey AwsCredentials::replace(const AwsKey& refused, const TransferLimit& limit) {
  const SharedKey::State state = shared_->get();
  if (state.key && !state.key->same_as(refused)) return *state.key;
  const auto lock = lock_within(shared_->search, limit, "a key for AWS");
  return renew(state.searches, true, limit);
}

AwsKey AwsCredentials::renew(uint64_t searches_seen, bool was_refused, const TransferLimit& limit) {
  SharedKey::State state = shared_->get();
  if (state.searches == searches_seen) {
    const MetadataProbe probe = state.key && state.key->expires ? MetadataProbe::kExpected
                                : was_refused                   ? MetadataProbe::kTry
                                                                : MetadataProbe::kSkip;
    try {
      const AwsProfile profile = AwsProfile::load(options_.environment);
      state.key = find_aws_key({profile, options_, limit}, default_metadata_url_, probe);
      state.renewal = renewal_time(*state.key, clock_());
      state.failure.reset();
    } catch (const Error& error) {
      // Our own timeout is not recorded as the search's outcome, since the threads that wait may have later
      // deadlines.
      if (limit.deadline.passed() || limit.stop.stop_requested()) throw;
      state.failure = error;
    }
    ++state.searches;
    shared_->set(state);
  }
  if (state.failure) throw Error(*state.failure);
  return state.key.value();
}

}  // namespace aenv::repo
