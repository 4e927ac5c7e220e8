#include "image/lazy/leases.h"

#include <sys/stat.h>

#include "base/codec.h"
#include "base/error.h"
#include "base/sha256.h"
#include "image/repo/object_repository.h"

namespace aenv::lazy {
namespace {

constexpr std::chrono::days kRenewalInterval{1};
constexpr std::chrono::minutes kSkipAfterFailure{1};

// One lease, as the file of leases lists it. That file maps this state directory's lease_id to a list of
// these.
struct ListedLease {
  cache::BlobSource source;
  std::set<Digest> blobs;
  std::string time;

  friend void serialize(Codec& codec, ListedLease& lease) {
    codec.required("location", lease.source.location);
    codec.required("authorities", lease.source.authorities);
    codec.required("blobs", lease.blobs);
    codec.required("time", lease.time);
  }
};

using LeasesById = std::map<std::string, std::vector<ListedLease>>;

Path leases_file(const store::Store& store) { return store.cache() / "leases"; }

// Identifies this state directory by its host, path and inode. A copy of the directory, on this host or
// another, thus gets a different ID and cannot release the original's leases.
std::string lease_id(const store::Store& store) {
  struct stat status {};
  ::stat(store.root().c_str(), &status);
  std::string host;
  for (const char* file : {"/etc/machine-id", "/proc/sys/kernel/hostname"}) {
    if (::access(file, R_OK) == 0) host += read_file(file, kKiB);
  }
  return sha256(fmt::format("{} {} {}", host, store.root().native(), status.st_ino))
      .hex()
      .substr(0, repo::kLeaseIdDigits);
}

}  // namespace

Leases::Leases(store::Store store, Repositories& repositories, Progress& log)
    : store_(std::move(store)), repositories_(repositories), log_(log) {}

Leases::Blobs Leases::by_source(const std::vector<cache::Stub>& stubs) {
  Blobs blobs;
  for (const cache::Stub& stub : stubs) {
    for (const cache::BlobSource& source : stub.sources) {
      if (repo::Location::decode(source.location).kind != repo::Location::Kind::kRegistry)
        blobs[source].insert(stub.blob);
    }
  }
  return blobs;
}

void Leases::load() try {
  if (!id_.empty()) return;
  id_ = lease_id(store_);
  auto file = from_json_text<LeasesById>(read_file_if_exists(leases_file(store_)).value_or("{}"),
                                         "the list of leases");
  for (const ListedLease& lease : file[id_])
    written_[lease.source] = {lease.blobs, parse_time(lease.time).value_or(WallTime())};
} catch (const Error& error) {
  log_.warn(error.what());  // what is still needed is leased again, and the rest lapses
}

void Leases::save() const {
  if (written_.empty()) return remove_tree(leases_file(store_));
  LeasesById file;
  for (const auto& [source, written] : written_)
    file[id_].push_back({source, written.blobs, format_time(written.time)});
  write_file_atomically(leases_file(store_), to_json_text(file, 2) + "\n", Durability::kCrash);
}

void Leases::write(const cache::BlobSource& source, const std::set<Digest>& blobs) try {
  const WallTime now = wall_time();
  const auto known = written_.find(source);
  if (known != written_.end() && known->second.blobs == blobs && now - known->second.time < kRenewalInterval)
    return;
  // Two sources may be the same repository, so the source is part of the lease's name.
  const std::string lease = sha256(to_json_text(std::vector{id_, source.location, source.authorities}))
                                .hex()
                                .substr(0, repo::kLeaseIdDigits);
  repositories_.write_to(source, [&](repo::ObjectStore& objects) { repo::set_lease(objects, lease, blobs); });
  written_[source] = {blobs, now};
  if (blobs.empty()) written_.erase(source);
  skipped_until_.erase(source);
  save();
} catch (const Error& error) {
  skipped_until_[source] = Clock::now() + kSkipAfterFailure;
  log_.warn(fmt::format("writing a lease: {}", error.what()));
}

void Leases::add(const std::vector<cache::Stub>& stubs) {
  const std::scoped_lock lock(mutex_);
  load();
  ++additions_;
  for (auto& [source, blobs] : by_source(stubs)) {
    if (Clock::now() < skipped_until_[source]) continue;
    if (const auto known = written_.find(source); known != written_.end())
      blobs.insert(known->second.blobs.begin(), known->second.blobs.end());
    write(source, blobs);
  }
}

void Leases::replace(const std::function<std::vector<cache::Stub>()>& find) {
  std::unique_lock lock(mutex_);
  const uint64_t additions = additions_;
  lock.unlock();
  Blobs wanted = by_source(find());
  lock.lock();
  load();
  for (const auto& [source, written] : written_) {
    std::set<Digest>& blobs = wanted[source];
    // If `add` was called while `find` ran, `find` may have missed the added blobs, so release nothing this
    // time.
    if (additions != additions_) blobs.insert(written.blobs.begin(), written.blobs.end());
  }
  for (const auto& [source, blobs] : wanted) write(source, blobs);
}

}  // namespace aenv::lazy
