#pragma once

#include "base/progress.h"
#include "cluster/etcd.h"
#include "storage/store/store.h"

namespace aenv::cluster {

// What makes a process a member. It lives in etcd, so whoever can read that can join.
class Secret {
 public:
  explicit Secret(std::string text) : text_(std::move(text)) {}
  static Secret random();

  // The cluster's, which becomes this one if it has none. A cluster of a newer format is refused untouched.
  [[nodiscard]] Secret settle(Etcd& etcd) const;

  // The cluster's. A copy in the state directory lets a server start while etcd is away. Without one, that is
  // kRetry.
  static Secret find(const store::Store& store, Etcd& etcd, Progress& log);

  [[nodiscard]] const std::string& text() const { return text_; }
  // None of these reveals another.
  [[nodiscard]] http::Tls tls() const;
  [[nodiscard]] Digest authority_seed() const;
  [[nodiscard]] std::string token_seed() const;
  [[nodiscard]] std::string api_key() const;

  bool operator==(const Secret&) const = default;

 private:
  std::string text_;
};

}  // namespace aenv::cluster
