#include "image/lazy/leases.h"

#include <sys/stat.h>

#include "base/json.h"
#include "base/sha256.h"
#include "image/repo/object_repository.h"

namespace aenv::lazy {
namespace {

constexpr std::chrono::days kRenewalInterval{1};
constexpr std::chrono::minutes kRestAfterFailure{1};

Path leases_file(const store::Store& store) { return store.cache() / "leases"; }

// A copy of a state directory, on this host or another, must not release the original's leases.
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
  const Json file = parse_json(read_file_if_exists(leases_file(store_)).value_or("{}"), "the list of leases");
  decoding("the list of leases", [&] {
    for (const Json& lease : file.value(id_, Json::array())) {
      written_[{lease.at("location"), lease.at("authorities")}] = {
          lease.at("blobs").get<std::set<Digest>>(),
          parse_time(lease.at("time").get<std::string>()).value_or(WallTime())};
    }
  });
} catch (const Error& error) {
  log_.warn(error.what());  // what is still needed is leased again, and the rest lapses
}

void Leases::save() const {
  if (written_.empty()) return remove_tree(leases_file(store_));
  Json leases = Json::array();
  for (const auto& [source, written] : written_) {
    leases.push_back({{"location", source.location},
                      {"authorities", source.authorities},
                      {"blobs", written.blobs},
                      {"time", format_time(written.time)}});
  }
  write_file_atomically(leases_file(store_), dump_json({{id_, leases}}, 2) + "\n", Durability::kCrash);
}

void Leases::write(const cache::BlobSource& source, const std::set<Digest>& blobs) try {
  const WallTime now = wall_time();
  const auto known = written_.find(source);
  if (known != written_.end() && known->second.blobs == blobs && now - known->second.time < kRenewalInterval)
    return;
  // Two sources may be one repository.
  const std::string lease = sha256(dump_json(Json::array({id_, source.location, source.authorities})))
                                .hex()
                                .substr(0, repo::kLeaseIdDigits);
  repositories_.write_to(source, [&](repo::ObjectStore& objects) { repo::set_lease(objects, lease, blobs); });
  written_[source] = {blobs, now};
  if (blobs.empty()) written_.erase(source);
  resting_until_.erase(source);
  save();
} catch (const Error& error) {
  resting_until_[source] = Clock::now() + kRestAfterFailure;
  log_.warn(fmt::format("writing a lease: {}", error.what()));
}

void Leases::add(const std::vector<cache::Stub>& stubs) {
  const std::scoped_lock lock(mutex_);
  load();
  ++additions_;
  for (auto& [source, blobs] : by_source(stubs)) {
    if (Clock::now() < resting_until_[source]) continue;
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
    // `find` may have looked just too early to see what has been added since.
    if (additions != additions_) blobs.insert(written.blobs.begin(), written.blobs.end());
  }
  for (const auto& [source, blobs] : wanted) write(source, blobs);
}

}  // namespace aenv::lazy
