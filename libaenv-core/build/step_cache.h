#pragma once

#include <chrono>
#include <set>

#include "base/deadline.h"
#include "storage/store/catalog.h"
#include "storage/store/workspace.h"

namespace aenv::build {

struct CachedStep {
  Digest layer;
  std::string denials;  // a one-line list of the connections that the network policy denied, or empty
};

// The results of earlier builds, keyed by the digest of their inputs. An entry does not protect its result
// from garbage collection. Instead, a template keeps the layers of the steps that built it, and gc removes
// the entries whose results are gone.
class StepCache {
 public:
  // An entry whose age is `max_age` or more is treated as missing.
  StepCache(store::Workspace& workspace, std::optional<Milliseconds> max_age)
      : workspace_(workspace), max_age_(max_age) {}

  // These two lease the layer or snapshot that they find.
  std::optional<CachedStep> find_step(const Digest& key);
  std::optional<store::Entry> find_snapshot(const Digest& key);
  void save(const Digest& key, const Digest& result, std::string_view denials = {}) const;
  void forget(const Digest& key) const;
  // Copies the entry for `key` to `second_key`.
  void add_key(const Digest& key, const Digest& second_key) const;

  // Returns the image that was last pulled from `source`. If gc has since removed the image's record because
  // it had no name, the record is published again.
  std::optional<store::RecordId> restore_base(std::string_view source);
  void save_base(std::string_view source, const store::Entry& base) const;

  // Protects these layers from garbage collection for as long as the record `id` exists. The caller must hold
  // leases on the layers.
  void attach(const store::RecordId& id, const std::set<Digest>& layers) const;

 private:
  [[nodiscard]] Path path_of(const Digest& key) const;
  [[nodiscard]] std::optional<std::pair<Digest, std::string>> find(const Digest& key) const;

  store::Workspace& workspace_;
  const std::optional<Milliseconds> max_age_;
};

}  // namespace aenv::build
