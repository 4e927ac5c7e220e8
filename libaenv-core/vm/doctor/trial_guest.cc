#include "vm/doctor/trial_guest.h"

#include "base/units.h"
#include "guest/protocol/session.h"
#include "image/ext4/empty_disk.h"
#include "storage/block/client.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/start.h"

namespace aenv::vm {
namespace {

constexpr uint64_t kDiskBytes = 64 * kMiB;
constexpr uint64_t kMemoryBytes = 256 * kMiB;
constexpr std::chrono::seconds kSyncTimeout{60};

// The scratch store shares the real store's kernels, and its cache of what each VMM offers.
store::Store open_scratch_store(const store::Store& real, const Path& root) {
  make_directories(real.cache() / "host");
  make_directories(root / "cache", 0700);
  std::filesystem::create_directory_symlink(real.kernels(), root / "kernels");
  std::filesystem::create_directory_symlink(real.cache() / "host", root / "cache/host");
  return store::Store::open(root);
}

store::Settings without_hooks(const store::Store& store) {
  std::vector<std::string> entries = Environment().entries();
  entries.insert(entries.begin(), "AENV_HOOKS=none");
  return store::Settings::load(store, Environment(std::move(entries)));
}

}  // namespace

VmRecord run_trial_guest(const store::Store& store, Progress& progress) {
  const store::Workspace outer(store);
  const store::Store scratch = open_scratch_store(store, outer.folder() / "trial");
  const ScopeExit stop_daemon([&] { block::Client(scratch).stop(true); });
  store::Workspace workspace(scratch);
  const store::Record image{.disk = {image::make_empty_disk(workspace, kDiskBytes)},
                            .disk_size_bytes = kDiskBytes,
                            .origin = {.created = timestamp_now(), .source = "aenv doctor"}};
  const NewVms vms =
      start_vms(scratch, without_hooks(store), store::Entry{workspace.publish_record(image), image},
                {.shape = {.cpus = 1, .memory_bytes = kMemoryBytes}, .network = {.mode = net::Mode::kNone}},
                {}, progress);
  const VmId id = vms.ids().front();
  agent::run_quietly(connector_for(scratch, id), {.argv = {"sync"}, .builtin = true},
                     Deadline::after(kSyncTimeout));
  return load_vm(scratch, id);
}

}  // namespace aenv::vm
