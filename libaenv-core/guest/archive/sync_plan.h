#pragma once

#include "guest/archive/extractor.h"
#include "guest/archive/listing.h"

namespace aenv::guest {

// What turns a destination into a copy of a source. The host makes every plan, so a guest that is the source
// chooses no path but those in its listing, which the host has checked.
struct SyncPlan {
  std::vector<std::string> removals;  // carried out first; a folder comes after its entries
  Listing entries;                    // to be created or replaced

  [[nodiscard]] bool empty() const { return removals.empty() && entries.empty(); }
};

// When an equal size and modification time show that two files have the same content.
enum class TrustedTimes : uint8_t {
  kAll,
  kWithFraction,  // images and reproducible archives give many files one time, in whole seconds
  kNone,
};

struct PlanOptions {
  enum class Destination : uint8_t {
    // Nothing gets a set-ID bit, the user can read everything, and the top keeps its mode if it exists.
    kHost,
    // Everything gets `owner`, but the system's own folders stay as they are.
    kGuest,
    // The destination's listing is an earlier listing of the source itself.
    kEarlierCopy,
  };

  Destination destination = Destination::kHost;
  bool removes_extra_files = false;
  // These two are for kGuest.
  Path top;
  Owner owner;
  TrustedTimes trusted_times = TrustedTimes::kAll;
};

// A file counts as equal if it has the same type, size, modification time, mode, owner and hard links.
SyncPlan plan_sync(const Listing& source, const Listing& destination, const PlanOptions& options);

// Whether an absolute path is a folder such as /etc or /tmp, whose owner and mode other programs rely on.
bool is_system_path(const Path& path);

std::string pack_plan(const SyncPlan& plan);
SyncPlan unpack_plan(std::string_view bytes);

}  // namespace aenv::guest
