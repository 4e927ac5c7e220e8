#pragma once

#include "service/catalog.h"
#include "cluster/garbage.h"
#include "cluster/index.h"

namespace aenv::server {

// The cluster's catalog. The node's store is a cache of it, in which what came from elsewhere has no name. A
// name that a command gives there is passed on to the cluster once.
class SharedCatalog final : public Catalog {
 public:
  SharedCatalog(const store::Store& store, cluster::Etcd& etcd, const cluster::ClusterRepository& repository, Progress& log);

  std::optional<store::RecordId> find_name(const std::string& name) override;
  std::optional<store::RecordId> find(const std::string& ref) override;
  store::NamesByRecord names() override;
  std::optional<store::Record> record(const store::RecordId& id) override;
  std::vector<store::Entry> entries(std::vector<std::string>& /*problems*/) override {
    return index_.entries();
  }
  std::string build_id(const store::RecordId& id) override;
  store::Entry load(const store::RecordId& id) override;
  void publish(const store::RecordId& id, const std::vector<std::string>& names) override;
  void remove(const std::vector<store::Removal>& removals) override;

  // Publishes the names that commands have given or moved. After etcd has lost its data, that is all of them.
  void pass_on_names(bool check_etcd);

 private:
  // Those of the node's names that the cluster has yet to hear of.
  store::NamesByRecord news();
  [[nodiscard]] bool is_news(const std::string& name, const store::RecordId& id);
  void note_passed_on(const std::vector<std::string>& names, const std::optional<store::RecordId>& id);
  void save() const;
  void enter(const store::RecordId& id, const std::vector<std::string>& names);

  const store::Store store_;
  const std::unique_ptr<Catalog> own_;
  cluster::Etcd& etcd_;
  cluster::Index index_;
  const cluster::ClusterRepository& repository_;
  cluster::Garbage garbage_{etcd_, repository_};
  Progress& log_;

  std::mutex mutex_;
  std::string epoch_;  // tells one life of etcd's data from another
  std::map<std::string, store::RecordId> passed_on_;
};

}  // namespace aenv::server
