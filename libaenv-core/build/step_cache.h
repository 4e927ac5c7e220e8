#pragma once

#include <chrono>
#include <set>

#include "base/deadline.h"
#include "storage/store/catalog.h"
#include "storage/store/workspace.h"

namespace aenv::build {

struct CachedStep {
  Digest layer;
  std::string denials;  // one line on what the network policy refused the step, if anything
};

// What earlier builds made, by the digest of the inputs. An entry keeps nothing alive: a template keeps the
// layers of the steps that made it, and gc removes the entries for whatever has gone.
class StepCache {
 public:
  // Anything as old as `max_age` counts as missing.
  StepCache(store::Workspace& workspace, std::optional<Milliseconds> max_age)
      : workspace_(workspace), max_age_(max_age) {}

  // The layer or snapshot that these two find is leased.
  std::optional<CachedStep> find_step(const Digest& key);
  std::optional<store::Entry> find_snapshot(const Digest& key);
  void save(const Digest& key, const Digest& result, std::string_view denials = {}) const;
  void forget(const Digest& key) const;
  // Copies the entry for `key` to `second_key`.
  void add_key(const Digest& key, const Digest& second_key) const;

  // The image that a source last gave, even if gc has since removed its record for having no name.
  std::optional<store::RecordId> restore_base(std::string_view source);
  void save_base(std::string_view source, const store::Entry& base) const;

  // Keeps these leased layers from garbage collection for as long as the record exists.
  void attach(const store::RecordId& id, const std::set<Digest>& layers) const;

 private:
  [[nodiscard]] Path path_of(const Digest& key) const;
  [[nodiscard]] std::optional<std::pair<Digest, std::string>> find(const Digest& key) const;

  store::Workspace& workspace_;
  const std::optional<Milliseconds> max_age_;
};

}  // namespace aenv::build
