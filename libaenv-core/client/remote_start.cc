// The part of RemoteService that starts and forks VMs.

#include "base/parallel.h"
#include "client/remote_service.h"
#include "http/status.h"
#include "service/backpressure.h"
#include "service/host_copies.h"
#include "vm/model/mount_request.h"

namespace aenv::client {
namespace {

using service::StartRequest;
using vm::VmId;

// VMs that have just been started on a server. Until `keep` is called, their nodes remove them unless the
// relay's helper keeps renewing their holds.
class RemoteVms final : public service::NewVms {
 public:
  RemoteVms(RemoteService& service, Relay& relay, size_t count)
      : service_(service), relay_(relay), slots_(count) {}
  ~RemoteVms() override {
    // If this removal fails, the nodes remove the VMs when the holds expire.
    const ScopeExit undo([&] { remove(no_progress()); });
  }

  // Several threads may call this at once, provided that each gives a different position.
  void add(size_t position, const VmId& id) {
    slots_.at(position) = id;
    relay_.hold(path_of(id), true);
  }

  [[nodiscard]] std::vector<VmId> ids() const override {
    std::vector<VmId> ids;
    for (const auto& slot : slots_) {
      if (slot) ids.push_back(*slot);
    }
    return ids;
  }

  void keep() override {
    const std::vector<VmId> all = ids();
    for_each_in_parallel(all.size(), kMaxVmRequestsAtOnce, [&](size_t i, const std::stop_token&) {
      try {
        relay_.send("POST", path_of(all[i]) + "/keep");
      } catch (const Error& error) {
        if (!http::is_server_failure(error)) throw;
        relay_.send("POST", path_of(all[i]) + "/keep");
      }
    });
    let_go();
  }

  void remove(Progress& progress) override {
    const ScopeExit forget([&] { let_go(); });
    service_.remove(ids(), progress);
  }

 private:
  void let_go() {
    const std::vector<VmId> all = ids();
    slots_.clear();
    for (const VmId& id : all) relay_.release(path_of(id));
  }

  RemoteService& service_;
  Relay& relay_;
  std::vector<std::optional<VmId>> slots_;
};

void begin_starting(const StartRequest& request, Progress& progress) {
  for (const vm::MountRequest& volume : request.spec.volumes) vm::check_one_writer(volume, request.count);
  progress.begin("starting", request.count > 1 ? request.count : 0, Progress::Unit::kItems);
}

std::vector<VmId> ask_for_vms(Relay& relay, const std::string& target, const service::StartBody& body,
                              Progress& progress) {
  auto ids = relay.send<std::vector<VmId>>("POST", target, body, progress);
  if (ids.size() != body.count)
    fail(ErrorCode::kDamaged, "{} has started {} VMs, not {}", relay.url(), ids.size(), body.count);
  return ids;
}

// Starts VMs from an image or snapshot. Each VM has its own request, so that a gateway can spread the VMs
// over its nodes.
class PinnedRecord : public service::PinnedSource {
 public:
  PinnedRecord(RemoteService& service, Relay& relay, const store::RecordId& id)
      : service_(service), relay_(relay), id_(id) {}

  std::unique_ptr<service::NewVms> start(const StartRequest& request, Progress& progress) override {
    begin_starting(request, progress);
    auto vms = std::make_unique<RemoteVms>(service_, relay_, request.count);
    service::Backpressure backpressure;
    for_each_in_parallel(request.count, kMaxVmRequestsAtOnce, [&](size_t i, const std::stop_token&) {
      service::StartBody body{.source = id_.hex(), .spec = request.spec};
      body.spec.name = vm::name_in_batch(request.spec.name, i, request.count);
      const service::Backpressure::Slot slot = backpressure.enter([&] {
        vms->add(i, ask_for_vms(relay_, "/aenv/vms", body, i == 0 ? progress : no_progress()).front());
      });
      progress.advance(1);
    });
    if (request.copies) request.copies->deliver(service_, vms->ids(), {}, progress);
    return vms;
  }

 protected:
  RemoteService& service_;
  Relay& relay_;
  const store::RecordId id_;
};

// Starts forks of a VM from an unnamed snapshot of that VM. The destructor removes the snapshot.
class PinnedVm final : public PinnedRecord {
 public:
  PinnedVm(RemoteService& service, Relay& relay, service::ForkPoint point)
      : PinnedRecord(service, relay, point.snapshot), inheritable_(std::move(point.inheritable)) {
    relay_.hold(path(), false);
  }
  ~PinnedVm() override {
    // If this request fails, garbage collection removes the snapshot later, because it has no name.
    const ScopeExit remove([&] {
      relay_.send("DELETE", path());
      relay_.release(path());
    });
  }

  std::unique_ptr<service::NewVms> start(const StartRequest& request, Progress& progress) override {
    return PinnedRecord::start(
        {.spec = vm::inherit(request.spec, inheritable_), .count = request.count, .copies = request.copies},
        progress);
  }

 private:
  [[nodiscard]] std::string path() const { return "/aenv/fork-points/" + id_.hex(); }

  const vm::VmSpec inheritable_;
};

}  // namespace

std::unique_ptr<service::PinnedSource> RemoteService::pin(const service::Source& source, bool for_cold_boot) {
  if (const auto* entry = std::get_if<store::Entry>(&source))
    return std::make_unique<PinnedRecord>(*this, relay_, entry->id);
  const std::string target = path_of(std::get<VmId>(source)) + "/fork-points";
  return std::make_unique<PinnedVm>(
      *this, relay_,
      relay_.send<service::ForkPoint>("POST", target, service::MakeRecordBody{.sync_guest = for_cold_boot}));
}

std::unique_ptr<service::NewVms> RemoteService::start(const service::Source& source,
                                                      const StartRequest& request, Progress& progress) {
  // A fork is fastest on its parent's node, so that node is tried first. If it is full, the parent is
  // snapshotted instead, because any node can start a snapshot.
  if (const auto* parent = std::get_if<VmId>(&source)) {
    try {
      begin_starting(request, progress);
      auto vms = std::make_unique<RemoteVms>(*this, relay_, request.count);
      const auto ids = ask_for_vms(relay_, path_of(*parent) + "/forks",
                                   {.spec = request.spec, .count = request.count}, progress);
      for (size_t i = 0; i < ids.size(); ++i) vms->add(i, ids[i]);
      if (request.copies) request.copies->deliver(*this, ids, {}, progress);
      return vms;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kOverloaded) throw;
    }
  }
  return pin(source, request.spec.cold)->start(request, progress);
}

}  // namespace aenv::client
