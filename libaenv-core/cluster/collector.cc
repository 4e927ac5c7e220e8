#include "cluster/collector.h"

#include "base/sha256.h"
#include "cluster/index.h"
#include "storage/cache/stub.h"

namespace aenv::cluster {
namespace {

constexpr std::string_view kUnusedPrefix = "unused/";
constexpr std::chrono::days kUnnamedLife{14};
// Some registries limit how many blobs a manifest may list.
constexpr size_t kMaxBlobsPerTag = 100;

std::optional<store::RecordId> record_in(const KeyValue& pair) {
  return Digest::from_hex(std::string_view(pair.key).substr(kUnusedPrefix.size()));
}

std::map<Digest, uint64_t> blobs_read_from(const store::Store& store, const repo::Location& location) {
  const std::string source = location.encode();
  std::map<Digest, uint64_t> blobs;
  for (const std::string& name : list_directory(store.layers())) {
    try {
      const auto stub = cache::read_stub(store.layers() / name);
      if (stub && std::ranges::count(stub->sources, source, &cache::BlobSource::location) > 0)
        blobs[stub->blob] = stub->blob_size_bytes;
    } catch (const Error& error) {
      // A damaged stub is skipped. No guest can read through it, so its blob need not be kept.
      if (error.code() != ErrorCode::kDamaged) throw;
    }
  }
  return blobs;
}

}  // namespace

bool Collector::is_first_in(const std::string& task, Milliseconds period) {
  const std::string key = "chores/" + task;
  if (etcd_.get(key)) return false;
  // The lease must have run out by the time that this node asks again.
  const LeaseId lease = etcd_.grant(std::chrono::ceil<std::chrono::seconds>(period * 9 / 10));
  return etcd_.commit(Transaction().expect(key, {}).put(key, self_.text(), lease));
}

void Collector::tag_blobs_in_use(const ClusterRepository& repository) {
  std::map<std::string, std::map<Digest, uint64_t>> wanted;
  size_t count = 0;
  for (const auto& blob : blobs_read_from(store_, repository.location()))
    wanted[ClusterRepository::in_use_tag(self_.text(), count++ / kMaxBlobsPerTag)].insert(blob);

  Garbage garbage(etcd_, repository);
  for (const auto& [tag, blobs] : wanted) {
    // While this node was cut off, another node may have removed the tag and then the tag's GarbageEntry. A
    // missing entry therefore means that the blobs must be tagged again.
    if (tagged_[tag] == blobs && etcd_.get(garbage_key(tag))) continue;
    tagged_.erase(tag);
    garbage.add(tag, {.node = self_});
    if (repository.tag_blobs(tag, blobs)) tagged_[tag] = blobs;
  }
  for (size_t number = wanted.size();; ++number) {
    const std::string tag = ClusterRepository::in_use_tag(self_.text(), number);
    if (!etcd_.get(garbage_key(tag))) return;
    tagged_.erase(tag);
    repository.drop(tag);
    etcd_.commit(Transaction().remove(garbage_key(tag)));
  }
}

void Collector::spare_records_in_use() {
  for (const KeyValue& pair : etcd_.list(std::string(kUnusedPrefix)).pairs) {
    const auto id = record_in(pair);
    if (id && store::find_record_file(store_, *id)) etcd_.commit(Transaction().remove(pair.key));
  }
}

void Collector::expire_unnamed_records() {
  Index index(etcd_);
  std::set<store::RecordId> unnamed;
  for (const store::Entry& entry : index.entries()) unnamed.insert(entry.id);
  for (const auto& [id, names] : index.names()) unnamed.erase(id);

  for (const KeyValue& pair : etcd_.list(std::string(kUnusedPrefix)).pairs) {
    const auto id = record_in(pair);
    const auto since = parse_time(pair.value);
    if (id && since && unnamed.erase(*id) > 0) {
      if (wall_time() - *since < kUnnamedLife) continue;
      // A record that was published again after it was marked as unused stays, and only loses the mark.
      if (const auto published = index.find(*id); published && published->revision < pair.modified)
        index.remove(*id);
    }
    etcd_.commit(Transaction().remove(pair.key));
  }
  for (const store::RecordId& id : unnamed) {
    if (!store::find_record_file(store_, id))
      etcd_.commit(Transaction().put(fmt::format("{}{}", kUnusedPrefix, id.hex()), format_time(wall_time())));
  }
}

void Collector::restore_record_tags(const ClusterRepository& repository) {
  if (repository.location().kind == repo::Location::Kind::kRegistry) return;  // we never prune a registry
  Index index(etcd_);
  for (const store::Entry& entry : index.entries()) {
    const std::string tag = ClusterRepository::tag_of(entry.id);
    const std::optional<Published> published = index.find(entry.id);
    const std::optional<std::string> tagged = repository.manifest_named(tag);
    if (!published || (tagged && sha256(*tagged) == published->manifest)) continue;
    try {
      repository.restore(tag, published->manifest, std::nullopt);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
    }
    if (!index.find(entry.id)) Garbage(etcd_, repository).add(tag, {});
  }
}

void Collector::compact_if_filling() {
  if (etcd_.share_of_quota_used().value_or(0) > 0.5) etcd_.compact(etcd_.current_revision());
}

}  // namespace aenv::cluster
