// A running guest, and the cut that snapshots, forks and pauses it. A cut must capture memory and disks at
// one instant, keep the guest stopped for as short a time as it can, and leave the guest as it was if it
// fails. It takes the guest through these states:
//
//   running   Changed pages are copied into a new memory layer, while another thread flushes the disks.
//   frozen    The agent sends nothing more, so that no snapshot holds half a message. The guest still runs.
//   stopped   The VMM has drained all I/O, and this is the instant. The last changed pages and the device
//             state are read, and the block daemon switches each disk to a new upper.
//   running   The new layers are sealed and added to the checkpoint. For a pause the guest stays stopped.
//
// After a failure at any step, the guest is resumed and its agent thawed. Pages count as changed until
// Vmm::confirm, so the next cut copies them again. A disk's switch cannot be undone, so `finish_cut` adds the
// sealed layers to the checkpoint later. A guest that cannot be resumed is ended, and the VM has failed. If
// only the agent cannot be reached, the VM stays frozen and the supervisor keeps trying.
//
// Between cuts, the checkpoint's disks may be newer than its memory, so only the checkpoint that a successful
// `cut` leaves can be restored. Only the supervisor's main thread calls a LiveVm. Nothing here syncs a layer
// or stores the record.

#include "vm/supervisor/live_vm.h"

#include <algorithm>
#include <future>
#include <ranges>

#include "base/socket.h"
#include "base/timeline.h"
#include "base/units.h"
#include "guest/protocol/session.h"
#include "net/link_address.h"
#include "storage/layer/background_hasher.h"
#include "storage/store/volume.h"
#include "vm/model/outage.h"
#include "vm/ops/compaction.h"
#include "vm/ops/copy_disk.h"
#include "vm/ops/deleted_data.h"
#include "vm/ops/layer_space.h"
#include "vm/supervisor/isolation.h"
#include "vm/supervisor/old_agent.h"
#include "vmm/host/drivers.h"
#include "vmm/host/host.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kAnswerTimeout{60};
constexpr std::chrono::minutes kBuiltinTimeout{10};
// A VMM that has closed its sockets is given this long to exit, so that its status and last output can be
// reported.
constexpr Milliseconds kVmmExitTimeout{500};

std::string hostname_of(const VmRecord& record) {
  if (!record.kept.hostname.empty()) return record.kept.hostname;
  const auto fits = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '-';
  };
  const bool usable = !record.name.empty() && record.name.size() < HOST_NAME_MAX &&
                      std::all_of(record.name.begin(), record.name.end(), fits);
  return usable ? record.name : record.id.text();
}

agent::Hello identity_of(const VmRecord& stored) {
  const VmRecord record = after_replacing(stored);
  std::vector<std::string> linked;
  for (const Link& link : record.kept.links) linked.push_back(link.name);
  return {.reason = agent::HelloReason::kNewVm,
          .hostname = hostname_of(record),
          .vm_id = record.id.text(),
          .metadata = metadata_of(record),
          .hosts = net::hosts_lines(net::assign_link_addresses(linked))};
}

// A layer file that is removed unless it is sealed.
class NewLayer {
 public:
  NewLayer(const LayerPlace& place, const std::string& created_by, uint64_t virtual_size_bytes,
           bool to_publish = false)
      : layer_(place.new_layer(created_by)),
        path_(place.path_of(layer_)),
        file_(open_file(path_, O_RDWR | O_CREAT | O_EXCL)),
        space_(place.store(), file_.get()),
        hasher_(to_publish ? std::make_unique<layer::BackgroundHasher>(file_.get()) : nullptr),
        writer_(
            file_.get(), "a snapshot's layer",
            {.virtual_size_bytes = virtual_size_bytes, .on_bytes = [this](ByteView bytes) { note(bytes); }}) {
  }
  NewLayer(const NewLayer&) = delete;
  NewLayer& operator=(const NewLayer&) = delete;
  ~NewLayer() {
    if (layer_.size_bytes == 0) ::unlink(path_.c_str());
  }

  layer::LayerWriter& writer() { return writer_; }
  SealedLayer seal() {
    writer_.seal();
    layer_.size_bytes = writer_.file_bytes();
    return layer_;
  }
  void hold_hashing(bool held) {
    if (hasher_) hasher_->hold(held);
  }
  // The layer with its digest, if it was being hashed. Call this after `seal`.
  std::optional<SealedLayer> hashed() {
    if (!hasher_) return std::nullopt;
    return SealedLayer{hasher_->finish(layer_.size_bytes), layer_.file};
  }

 private:
  // Called before the writer writes `bytes`, when all earlier bytes are in the file and can be hashed.
  void note(ByteView bytes) {
    space_.take(bytes.size());
    if (hasher_) hasher_->advance(noted_bytes_);
    noted_bytes_ += bytes.size();
  }

  SealedLayer layer_;
  Path path_;
  UniqueFd file_;
  LayerSpaceLimit space_;
  std::unique_ptr<layer::BackgroundHasher> hasher_;
  uint64_t noted_bytes_ = 0;
  layer::LayerWriter writer_;
};

SealedLayer store_device_state(std::string state, const LayerPlace& place, const std::string& created_by) {
  state.resize(round_up(state.size(), layer::kSectorBytes));
  NewLayer layer(place, created_by, state.size());
  layer.writer().write(0, as_bytes(state));
  return layer.seal();
}

}  // namespace

LiveVm::LiveVm(const store::Store& store, const VmFolder& folder, VmRecord& record, const LaunchPlan& plan)
    : folder_(folder),
      record_(record),
      network_(store, folder, record, plan.waking, plan.uplink),
      exports_(store, folder),
      console_(folder.console_log()),
      link_(listen_unix(folder.agent_socket()), [this](const auto& secrets) { console_.hide(secrets); }) {
  const bool booting = record_.checkpoint.needs_boot();
  try {
    launch(plan, vmm::examine_program(store, vmm::driver_of(record_.checkpoint.machine), plan.program));
  } catch (const Error& error) {
    const bool ended = error.code() == ErrorCode::kDisconnected;
    if (!ended && error.code() != ErrorCode::kNoAnswer) throw;
    const char* verb = booting ? "boot" : "wake";
    if (ended && vmm_) vmm_->process().wait(Deadline::after(kVmmExitTimeout));
    throw Error(error.code(), (ended ? fmt::format("the guest failed to {}", verb)
                                     : fmt::format("the guest did not {} within {:g} s", verb,
                                                   static_cast<double>(plan.timeout.count()) / 1000)) +
                                  end_vmm());
  }
}

void LiveVm::launch(const LaunchPlan& plan, const vmm::Program& program) {
  Checkpoint& checkpoint = record_.checkpoint;
  record_.runtime.clear();
  step_done("setting up the supervisor");
  vmm::Launch launch{
      .program = program,
      .machine = checkpoint.machine,
      .from = vmm::Boot{plan.kernel, plan.modules},
      .disks = exports_.add_disks(checkpoint, record_.runtime),
      .folder = folder_.vmm_folder(),
      .log_fd = console_.write_end(),
      .limits = {record_.kept.disk_iops.value_or(0), record_.kept.disk_bytes_per_second.value_or(0)},
      .write_tracking = plan.write_tracking};
  step_done("exporting the disks");
  if (!checkpoint.needs_boot()) {
    launch.from = exports_.add_memory(checkpoint, plan, record_.runtime);
    step_done("exporting the memory");
  }
  launch.deadline = Deadline::after(plan.timeout);
  const vmm::Isolation required = required_isolation(record_.isolation, plan);
  launch.strictness = required.strictness;
  launch.required_safeguards = required.safeguards;
  const UniqueFd tap = network_.take_tap();
  launch.tap_fd = tap.get();
  if (vmm::traits_of(checkpoint.machine).writes_through_page_cache) writeback_.emplace(launch.disks);
  vmm_ = vmm::launch(launch);
  step_done("the VMM building the machine");
  record_.runtime.insert(vmm_->confinement().facts.begin(), vmm_->confinement().facts.end());
  record_.isolation = vmm_->confinement().isolation;
  if (!vmm_->has_network_card()) std::erase(checkpoint.machine.devices, "net");
  record_.vmm = ProcessId::of(vmm_->process().pid());
  link_.connect(vmm_->connect_agent(launch.deadline));
  agent::Hello hello =
      plan.resuming ? agent::Hello{.reason = agent::HelloReason::kResumed} : identity_of(record_);
  hello.network = network_.connect(*vmm_);
  checkpoint.machine.agent_protocol = link_.greet(hello, launch.deadline);
  // The host is recorded only once the guest runs, since a paused VM that fails to resume must stay
  // restorable where it was.
  vmm::record_host(checkpoint.machine, program);
  step_done(checkpoint.needs_boot() ? "the guest booting" : "the guest waking and taking its identity");
  if (!plan.resuming) ensure_own_boot_id(link_, checkpoint.machine.agent_protocol);
  set_up_disks(plan);
  if (plan.new_drives > 0) step_done("the guest mounting its new disks");
  watch_ = exports_.watch();
}

void LiveVm::set_up_disks(const LaunchPlan& plan) {
  const std::vector<DiskState>& disks = record_.checkpoint.disks;
  const auto announce = [&](size_t slot) {
    if (!record_.checkpoint.needs_boot()) vmm_->announce_disk(slot, disks[slot].size_bytes);
    return std::to_string(disks[slot].size_bytes);
  };
  const size_t first_new = disks.size() - plan.new_drives;
  if (plan.grow_root) run_builtin("growing the disk", {"grow", announce(0)});
  // Drives are mounted in the order of their paths, so that a mount on a parent folder never hides a drive
  // below it.
  std::map<std::string, size_t> slots;
  for (size_t slot = record_.checkpoint.needs_boot() ? 1 : first_new; slot < disks.size(); ++slot) {
    if (disks[slot].role == store::DiskRole::kModules) {
      run_builtin("attaching the kernel's modules", {"modules", std::to_string(slot), announce(slot)});
    } else {
      slots[disks[slot].mount_path] = slot;
    }
  }
  for (const size_t slot : std::views::values(slots)) {
    const DiskState& disk = disks[slot];
    if (disk.role == store::DiskRole::kCopy && slot >= first_new) {
      announce(slot);
      attach_new_copy(agent::once(link_.open_client()), slot, disk, Deadline::after(kBuiltinTimeout));
      continue;
    }
    const bool is_new =
        !disk.read_only && disk.layers.size() == 1 && disk.layers[0].created_by == store::kEmptyVolumeMark;
    const std::string how = is_new ? record_.checkpoint.defaults.user : disk.read_only ? "ro" : "rw";
    run_builtin("attaching a drive at " + disk.mount_path,
                {is_new ? "mount-new" : "mount", std::to_string(slot), announce(slot), disk.mount_path, how});
  }
}

void LiveVm::run_builtin(std::string_view doing, std::vector<std::string> words) {
  with_context(doing, [&] {
    agent::run_quietly(agent::once(link_.open_client()), {.argv = std::move(words), .builtin = true},
                       Deadline::after(kBuiltinTimeout));
  });
}

void LiveVm::renew_identity() { link_.greet(identity_of(record_), Deadline::after(kAnswerTimeout)); }

void LiveVm::renew_watch() {
  if (const auto lost = watch_->failure()) failure_ = *lost + end_vmm();
}

void LiveVm::sync_guest() {
  try {
    run_builtin("syncing the guest's files", {"sync"});
  } catch (const Error& error) {
    if (disk_reserve_of(folder_.layers().store()).room_bytes(DiskSpace::of(folder_.path())) > 0) throw;
    // The guest saw only an I/O error, so add the likely cause.
    throw Error(
        error.code(),
        fmt::format("{}; the host's free disk space is down to the setting disk-reserve", error.what()),
        error.error_number());
  }
}

// A guest whose filesystem is broken can still be paused and forked, so trimming is `required` to succeed
// only in a cut that syncs the guest.
void LiveVm::trim_disks(bool required) {
  const Checkpoint& checkpoint = record_.checkpoint;
  if (!vmm::traits_of(checkpoint.machine).drops_discards) return;
  for (size_t slot = 0; slot < checkpoint.disks.size(); ++slot) {
    if (checkpoint.disks[slot].read_only) continue;
    try {
      exports_.trim(slot, [this] { return link_.open_client(); });
    } catch (Error& error) {
      error.add_context("discarding deleted files at " + checkpoint.disks[slot].mount_path);
      if (required) throw;
      write_all(console_.write_end(), as_bytes(fmt::format("aenv: {}\n", error.what())), "the console");
    }
  }
}

void LiveVm::cut_disks(const std::string& created_by) {
  finish_cut();
  exports_.prepare_cut(created_by);
  exports_.cut();
  finish_cut();
}

LiveVm::Cut LiveVm::cut(const CutOptions& options) {
  Checkpoint& checkpoint = record_.checkpoint;
  const LayerPlace place = folder_.layers();
  const std::string created_by =
      fmt::format("{}{} at {}", kSnapshotLayerMark, record_.label(), timestamp_now());
  finish_cut();

  NewLayer memory(place, created_by, checkpoint.machine.memory_bytes, options.hash_memory);
  std::future<void> written_out = std::async(std::launch::async, [&] {
    if (options.sync_guest) sync_guest();
    trim_disks(options.sync_guest);
    exports_.flush_ahead();
  });
  const vmm::MemoryTarget target{
      memory.writer(), [&] { return layer::Stack::open(place.paths_of(checkpoint.memory)); },
      [&] {
        step_done("copying changed pages while the disks are written out");
        written_out.get();
        step_done(options.sync_guest ? "the guest writing out its files" : "flushing the disks");
      }};
  vmm_->copy_ahead(target);
  step_done("copying changed pages while the guest runs");

  bool stopped = false;
  double pause_ms = 0;
  Clock::time_point stopped_at;
  const auto resume = [&] {
    // A guest that cannot be brought back must be recorded as failed, and not as running.
    ScopeExit give_up([&] {
      // If the VMM has exited, `failure` will report its exit status, which says more than this message.
      if (!vmm_->process().wait(Deadline::after(kVmmExitTimeout)))
        failure_ = "it did not run again after a snapshot" + end_vmm();
    });
    if (std::exchange(stopped, false)) retry_after_outage(folder_, record_, [&] { vmm_->resume(); });
    give_up.dismiss();
    pause_ms = milliseconds_since(stopped_at);
    step_done("paused: letting the guest run");
    thaw_agent();
    step_done("the guest's agent answering again");
  };
  ScopeExit resume_anyway(resume);
  link_.freeze(Deadline::after(kAnswerTimeout));
  exports_.prepare_cut(created_by);
  step_done("the guest's agent falling silent");
  exports_.flush_ahead();
  step_done("flushing what was written meanwhile");
  memory.hold_hashing(true);
  stopped = true;
  stopped_at = Clock::now();
  vmm_->stop();
  step_done("paused: stopping the guest and draining its I/O");
  vmm_->save(target);
  step_done("paused: reading the last changed pages");
  exports_.cut();
  step_done("paused: cutting the disks");
  if (!options.while_stopped) {
    resume_anyway.dismiss();
    resume();
  }
  memory.hold_hashing(false);

  finish_cut();
  std::string state = vmm_->collect(target);
  const uint64_t state_bytes = state.size();
  Chain device_state{store_device_state(std::move(state), place, created_by)};
  checkpoint.memory.push_back(memory.seal());
  checkpoint.device_state = std::move(device_state);
  checkpoint.device_state_bytes = state_bytes;
  vmm_->confirm();
  step_done("sealing the layers");
  record_.runtime["changed_pages_by"] = vmm_->page_method();

  if (options.while_stopped) options.while_stopped();
  resume_anyway.dismiss();
  const Cut cut{pause_ms, memory.hashed()};
  if (options.hash_memory) step_done("hashing the rest of the memory");
  return cut;
}

void LiveVm::thaw_agent() {
  const Deadline deadline = Deadline::after(kAnswerTimeout);
  frozen_ = true;
  if (UniqueFd connection = vmm_->connect_agent(deadline)) link_.connect(std::move(connection));
  frozen_ = false;
  link_.greet({}, deadline);
}

void LiveVm::compact() {
  Checkpoint& checkpoint = record_.checkpoint;
  if (const size_t count = layers_to_merge_for_depth(checkpoint.memory)) {
    checkpoint.memory = merge_top(checkpoint.memory, count, folder_.layers());
  }
  for (size_t slot = 0; slot < checkpoint.disks.size(); ++slot) {
    Chain& layers = checkpoint.disks[slot].layers;
    if (const size_t count = layers_to_merge_for_depth(layers)) {
      Chain merged = merge_top(layers, count, folder_.layers());
      exports_.rebase(slot, merged);
      layers = std::move(merged);
    }
  }
}

std::vector<int> LiveVm::failure_fds() const {
  return {vmm_->process().pidfd(), link_.broken_fd(), watch_->fd(), writeback_ ? writeback_->fd() : -1};
}

std::optional<std::string> LiveVm::failure() {
  if (failure_) return failure_;
  const Deadline now = Deadline::after({});
  const bool link_broken = wait_readable(link_.broken_fd(), now);
  if (const auto status = vmm_->process().wait(link_broken ? Deadline::after(kVmmExitTimeout) : now)) {
    failure_ = *status == 0    ? "the guest stopped"
               : *status > 128 ? fmt::format("its VMM was killed by signal {}", *status - 128)
                               : fmt::format("its VMM exited with status {}", *status);
  } else if (link_broken) {
    failure_ = link_.why_broken();
  } else if (wait_readable(watch_->fd(), now)) {
    failure_ = watch_->failure();
  }
  if (!failure_ && writeback_) failure_ = writeback_->failure();
  if (failure_) *failure_ += end_vmm();
  return failure_;
}

std::string LiveVm::end_vmm() {
  vmm_.reset();
  return console_.last_output();
}

}  // namespace aenv::vm
