#pragma once

#include "base/progress.h"
#include "cluster/etcd.h"
#include "storage/store/store.h"

namespace aenv::cluster {

// Knowing the secret makes a process a member. It lives in etcd, so whoever can read that can join.
class Secret {
 public:
  explicit Secret(std::string text) : text_(std::move(text)) {}
  static Secret random();

  // Returns the cluster's secret. If the cluster has none, this one becomes its secret. A cluster of a newer
  // format is refused and left untouched.
  [[nodiscard]] Secret settle(Etcd& etcd) const;

  // Returns the cluster's secret. A copy in the state directory lets a server start while etcd is away.
  // Without that copy, an outage is kRetry.
  static Secret find(const store::Store& store, Etcd& etcd, Progress& log);

  [[nodiscard]] const std::string& text() const { return text_; }
  // These are derived from the secret, and none of them reveals another.
  [[nodiscard]] http::Tls tls() const;
  [[nodiscard]] Digest authority_seed() const;
  [[nodiscard]] std::string token_seed() const;
  [[nodiscard]] std::string api_key() const;

  bool operator==(const Secret&) const = default;

 private:
  std::string text_;
};

}  // namespace aenv::cluster
