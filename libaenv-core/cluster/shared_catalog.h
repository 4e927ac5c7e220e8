#pragma once

#include "cluster/garbage.h"
#include "cluster/index.h"
#include "service/catalog.h"

namespace aenv::cluster {

// The names in this node's store that have been published to the cluster, as api/names.json keeps them.
struct PublishedNames {
  std::string epoch;  // changes when etcd loses its data
  std::map<std::string, store::RecordId> names;
};

// The cluster's catalog. The node's store is a cache of the catalog, in which records from other nodes have
// no names. When a local command sets a name in that store, the name is published to the cluster only once,
// so that the node does not undo it if the cluster later points the name at another record.
class SharedCatalog final : public service::Catalog {
 public:
  SharedCatalog(const store::Store& store, Etcd& etcd, const ClusterRepository& repository, Progress& log);

  std::optional<store::RecordId> find_name(const std::string& name) override;
  std::optional<store::RecordId> find(const std::string& ref) override;
  store::NamesByRecord names() override;
  std::optional<store::Record> record(const store::RecordId& id) override;
  std::vector<store::Entry> entries(bool with_images, std::vector<std::string>& problems) override;
  std::string build_id(const store::RecordId& id) override;
  store::Entry load(const store::RecordId& id) override;
  void publish(const store::RecordId& id, const std::vector<std::string>& names) override;
  bool publish_version(const std::string& name, const store::RecordId& id,
                       std::optional<uint32_t> kept) override;
  void remove(const std::vector<store::Removal>& removals) override;

  // Publishes the names that local commands have set or moved in this node's store. After etcd has lost its
  // data, all of the store's names are published again.
  void publish_local_names(bool check_etcd);

 private:
  // The names in this node's store that have yet to be published.
  store::NamesByRecord unpublished_names();
  [[nodiscard]] bool is_unpublished(const std::string& name, const store::RecordId& id);
  void note_published(const std::vector<std::string>& names, const std::optional<store::RecordId>& id);
  void save() const;
  void push_and_index(const store::RecordId& id, const std::vector<std::string>& names);

  const store::Store store_;
  const std::unique_ptr<Catalog> own_;
  Etcd& etcd_;
  Index index_;
  const ClusterRepository& repository_;
  Garbage garbage_{etcd_, repository_};
  Progress& log_;

  std::mutex mutex_;  // guards `published_names_`, and keeps two threads from saving it at once
  PublishedNames published_names_;
};

}  // namespace aenv::cluster
