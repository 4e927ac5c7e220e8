#pragma once

#include "base/progress.h"
#include "cluster/etcd.h"
#include "storage/store/store.h"

namespace aenv::cluster {

// Knowing the secret makes a process a member. The secret is kept in etcd, so whoever can read etcd can join.
class Secret {
 public:
  explicit Secret(std::string text) : text_(std::move(text)) {}
  static Secret random();

  // Returns the cluster's secret. If the cluster has none yet, this object's value becomes the secret. If the
  // cluster has a newer format than this aenv knows, this throws and changes nothing.
  [[nodiscard]] Secret settle(Etcd& etcd) const;

  // Returns the cluster's secret. A copy in the state directory lets a server start while etcd is
  // unreachable. Without that copy, an outage of etcd throws kRetry.
  static Secret find(const store::Store& store, Etcd& etcd, Progress& log);

  [[nodiscard]] const std::string& text() const { return text_; }
  // The next four values are derived from the secret, and none of them reveals another.
  [[nodiscard]] http::Tls tls() const;
  [[nodiscard]] Digest authority_seed() const;
  [[nodiscard]] std::string token_seed() const;
  [[nodiscard]] std::string api_key() const;

  bool operator==(const Secret&) const = default;

 private:
  std::string text_;
};

}  // namespace aenv::cluster
