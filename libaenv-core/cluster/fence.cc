#include "cluster/fence.h"

#include "base/file.h"
#include "base/sha256.h"
#include "cluster/migration_record.h"

namespace aenv::cluster {
namespace {

constexpr std::string_view kUnannouncedText = "storing\n";
constexpr std::string_view kAnnouncedText = "stored\n";

std::string current_text(const vm::VmRecord& record, const vm::Profile& profile) {
  return fmt::format("stored {}\n", sha256(MigrationRecord{record, profile}.encode()).hex());
}

}  // namespace

Fence read_fence(const vm::VmFolder& folder) {
  const auto text = read_file_if_exists(folder.fence());
  if (!text) return Fence::kNone;
  if (text->empty() || text == kUnannouncedText) return Fence::kUnannounced;
  try {
    const auto record = folder.observe();
    return record && text == current_text(*record, vm::profile_of(folder.store(), *record))
               ? Fence::kCurrent
               : Fence::kAnnounced;
  } catch (const Error&) {
    // The profile is damaged. The code that uses the profile reports that error.
    return Fence::kAnnounced;
  }
}

bool is_fenced(const vm::VmFolder& folder) { return path_exists(folder.fence()); }

void raise_fence(const vm::VmFolder& folder) {
  if (!is_fenced(folder)) write_file_atomically(folder.fence(), kUnannouncedText, Durability::kCrash);
}

void announce_fence(const vm::VmFolder& folder) { write_file_atomically(folder.fence(), kAnnouncedText); }

void mark_fence_current(const vm::VmFolder& folder, const vm::VmRecord& record, const vm::Profile& profile) {
  write_file_atomically(folder.fence(), current_text(record, profile));
}

void lift_fence(const vm::VmFolder& folder) {
  remove_tree(folder.fence());
  sync_path(folder.path());
}

}  // namespace aenv::cluster
