#include "guest/archive/sync_plan.h"

#include <algorithm>
#include <array>

namespace aenv::guest {
namespace {

using Destination = PlanOptions::Destination;

constexpr auto kSystemPaths = std::to_array<std::string_view>(
    {"/",          "/bin",      "/boot",      "/dev",           "/dev/shm",        "/etc",
     "/home",      "/lib",      "/lib64",     "/proc",          "/root",           "/run",
     "/sbin",      "/sys",      "/tmp",       "/usr",           "/usr/bin",        "/usr/include",
     "/usr/lib",   "/usr/sbin", "/usr/local", "/usr/local/bin", "/usr/local/sbin", "/usr/local/lib",
     "/usr/share", "/var",      "/var/cache", "/var/lib",       "/var/lock",       "/var/log",
     "/var/run",   "/var/tmp"});

class SyncPlanner {
 public:
  SyncPlanner(const Listing& source, const Listing& destination, const PlanOptions& options)
      : source_(source), destination_(destination), options_(options), verdicts_(source.size()) {}

  SyncPlan run() {
    auto present = destination_.begin();
    for (const ListedEntry& entry : source_) {
      for (; present != destination_.end() && present->path < entry.path; ++present) note_extra(*present);
      const bool exists = present != destination_.end() && present->path == entry.path;
      compare(entry, exists ? &*present++ : nullptr);
    }
    for (; present != destination_.end(); ++present) note_extra(*present);
    std::ranges::reverse(plan_.removals);
    for (const ListedEntry& entry : source_) {
      if (verdict_of(entry) != Verdict::kPlace) continue;
      plan_.entries.push_back(entry);
      plan_.entries.back().status.mode = wanted_mode(entry);
    }
    return std::move(plan_);
  }

 private:
  enum class Verdict : uint8_t { kEqual, kPlace, kLeaveAlone };

  Verdict& verdict_of(const ListedEntry& entry) {
    return verdicts_[static_cast<size_t>(&entry - source_.data())];
  }

  [[nodiscard]] mode_t wanted_mode(const ListedEntry& entry) const {
    if (options_.destination != Destination::kHost) return entry.status.mode;
    if (entry.path.empty() && entry.is_folder() && !destination_.empty()) return destination_[0].status.mode;
    return (entry.status.mode & ~mode_t{S_ISUID | S_ISGID}) | S_IRUSR | (entry.is_folder() ? S_IXUSR : 0);
  }

  [[nodiscard]] bool is_time_trusted(const FileStatus& status) const {
    return options_.trusted_times == TrustedTimes::kAll ||
           (options_.trusted_times == TrustedTimes::kWithFraction && status.modified_nanoseconds != 0);
  }

  bool is_equal(const ListedEntry& entry, const ListedEntry& present) {
    const FileStatus& status = present.status;
    if (entry.link_target != present.link_target || entry.first_name != present.first_name) return false;
    if (!entry.first_name.empty())
      return verdict_of(*find_entry(source_, entry.first_name)) == Verdict::kEqual;
    if (entry.has_content() && entry.status.size_bytes > 0 && !is_time_trusted(status)) return false;
    // On the host, the times of a link are the mark of planted_links.h.
    if (S_ISLNK(status.mode) && options_.destination == Destination::kHost) return true;
    if (!S_ISLNK(status.mode) && status.mode != wanted_mode(entry)) return false;
    if (options_.destination == Destination::kEarlierCopy) return entry.status.is_unchanged_since(status);
    return entry.status.has_size_and_time_of(status) &&
           (options_.destination == Destination::kHost ||
            (status.uid == options_.owner.uid && status.gid == options_.owner.gid));
  }

  // This also keeps a link such as /lib -> usr/lib, whose removal would break the guest.
  [[nodiscard]] bool is_left_alone(const ListedEntry& entry, const ListedEntry& present) const {
    return options_.destination == Destination::kGuest && entry.is_folder() &&
           (present.is_folder() || S_ISLNK(present.status.mode)) && is_system_path(options_.top / entry.path);
  }

  void compare(const ListedEntry& entry, const ListedEntry* present) {
    if (present != nullptr && is_left_alone(entry, *present)) {
      verdict_of(entry) = Verdict::kLeaveAlone;
      return;
    }
    const bool same_type = present != nullptr && ((entry.status.mode ^ present->status.mode) & S_IFMT) == 0;
    if (same_type && is_equal(entry, *present)) return;
    if (present != nullptr && !same_type) plan_.removals.push_back(entry.path);
    verdict_of(entry) = Verdict::kPlace;
    place_folder_of(entry.path);
  }

  void note_extra(const ListedEntry& present) {
    if (!options_.removes_extra_files) return;
    plan_.removals.push_back(present.path);
    place_folder_of(present.path);
  }

  // A folder whose entries change is placed too, which restores its time.
  void place_folder_of(std::string_view path) {
    const size_t slash = path.rfind('/');
    const ListedEntry* folder =
        find_entry(source_, path.substr(0, slash == std::string_view::npos ? 0 : slash));
    if (folder != nullptr && verdict_of(*folder) == Verdict::kEqual) verdict_of(*folder) = Verdict::kPlace;
  }

  const Listing& source_;
  const Listing& destination_;
  const PlanOptions& options_;
  std::vector<Verdict> verdicts_;  // one for each entry of the source
  SyncPlan plan_;
};

}  // namespace

SyncPlan plan_sync(const Listing& source, const Listing& destination, const PlanOptions& options) {
  return SyncPlanner(source, destination, options).run();
}

bool is_system_path(const Path& path) {
  std::string text = path.lexically_normal();
  if (text.size() > 1 && text.ends_with('/')) text.pop_back();
  return std::ranges::find(kSystemPaths, text) != kSystemPaths.end();
}

std::string pack_plan(const SyncPlan& plan) {
  std::string bytes;
  pack_number(bytes, plan.removals.size());
  for (const std::string& path : plan.removals) pack_text(bytes, path);
  for (const ListedEntry& entry : plan.entries) {
    pack_text(bytes, entry.path);
    pack_status(bytes, entry.status);
    pack_text(bytes, entry.link_target);
    pack_text(bytes, entry.first_name);
  }
  return bytes;
}

SyncPlan unpack_plan(std::string_view bytes) {
  SyncPlan plan;
  Unpacker packed(bytes);
  for (uint64_t count = packed.number(); count > 0; --count) plan.removals.emplace_back(packed.text());
  while (!packed.at_end()) {
    ListedEntry& entry = plan.entries.emplace_back();
    entry.path = packed.text();
    entry.status = unpack_status(packed);
    entry.link_target = packed.text();
    entry.first_name = packed.text();
  }
  return plan;
}

}  // namespace aenv::guest
