#include "client/remote_start.h"

#include "base/parallel.h"
#include "client/backpressure.h"
#include "client/wire.h"

namespace aenv::client {
namespace {

using vm::VmId;

constexpr size_t kMaxStartsAtOnce = 32;

class RemoteVms final : public NewVms {
 public:
  RemoteVms(Relay& relay, size_t count) : relay_(relay), slots_(count) {}
  ~RemoteVms() override {
    try {
      remove(no_progress());
    } catch (const std::exception&) {
      // Their nodes do the same when the holds run out.
    }
  }

  // Any thread may fill a position of its own.
  void add(size_t position, const Json& id) {
    slots_.at(position) = decode_vm_id(id);
    relay_.hold(path_of(*slots_[position]), true);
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
    for_each_in_parallel(all.size(), kMaxStartsAtOnce, [&](size_t i, const std::stop_token&) {
      try {
        relay_.send("POST", path_of(all[i]) + "/keep");
      } catch (const Error& error) {
        if (error.error_number() != kUnreachable) throw;
        relay_.send("POST", path_of(all[i]) + "/keep");
      }
    });
    let_go();
  }

  void remove(Progress& progress) override {
    const ScopeExit forget([&] { let_go(); });
    remove_remotely(relay_, ids(), progress);
  }

 private:
  void let_go() {
    const std::vector<VmId> all = ids();
    slots_.clear();
    for (const VmId& id : all) relay_.release(path_of(id));
  }

  Relay& relay_;
  std::vector<std::optional<VmId>> slots_;
};

void begin_starting(const vm::StartOptions& options, Progress& progress) {
  for (const vm::MountRequest& volume : options.volumes)
    vm::check_one_writer(volume, options.count);
  progress.begin("starting", options.count > 1 ? options.count : 0, Progress::Unit::kItems);
}

class RecordOrigin : public Origin {
 public:
  RecordOrigin(Relay& relay, const store::RecordId& id) : relay_(relay), id_(id) {}

  std::unique_ptr<NewVms> start(const vm::StartOptions& options, Progress& progress) override {
    begin_starting(options, progress);
    auto vms = std::make_unique<RemoteVms>(relay_, options.count);
    Backpressure room;
    for_each_in_parallel(options.count, kMaxStartsAtOnce, [&](size_t i, const std::stop_token&) {
      Json request = encode_start(options);
      request["templateID"] = id_.hex();
      if (options.count > 1 && !options.name.empty())
        request["name"] = fmt::format("{}-{}", options.name, i + 1);
      const Backpressure::Place place = room.enter([&] {
        const Json reply = relay_.send("POST", "/aenv/vms", request, i == 0 ? progress : no_progress());
        decoding("the reply of " + relay_.url(), [&] { vms->add(i, reply.at("id")); });
      });
      progress.advance(1);
    });
    return vms;
  }

 protected:
  Relay& relay_;
  const store::RecordId id_;
};

class CaptureOrigin final : public RecordOrigin {
 public:
  CaptureOrigin(Relay& relay, const store::RecordId& id, vm::VmRecord vm)
      : RecordOrigin(relay, id), vm_(std::move(vm)) {
    relay_.hold(path(), false);
  }
  ~CaptureOrigin() override {
    try {
      relay_.send("DELETE", path());
      relay_.release(path());
    } catch (const std::exception&) {
      // It has no name, so collection takes it.
    }
  }

  // With what a fork inherits, and a snapshot does not hold.
  std::unique_ptr<NewVms> start(const vm::StartOptions& given, Progress& progress) override {
    vm::StartOptions options = given;
    options.labels.insert(vm_.labels.begin(), vm_.labels.end());
    options.disk_iops = given.disk_iops.value_or(vm_.limits.iops);
    options.disk_bytes_per_second = given.disk_bytes_per_second.value_or(vm_.limits.bytes_per_second);
    if (!given.network.mode && vm_.network.mode == net::Mode::kNone) options.network.mode = net::Mode::kNone;
    return RecordOrigin::start(options, progress);
  }

 private:
  [[nodiscard]] std::string path() const { return "/aenv/captures/" + id_.hex(); }

  const vm::VmRecord vm_;
};

}  // namespace

std::string path_of(const VmId& id) { return "/aenv/vms/" + id.text(); }

void remove_remotely(Relay& relay, const std::vector<VmId>& ids, Progress& progress) {
  std::vector<std::optional<Error>> errors(ids.size());
  for_each_in_parallel(ids.size(), kMaxStartsAtOnce, [&](size_t i, const std::stop_token&) {
    try {
      relay.send("DELETE", path_of(ids[i]), Json::object(), progress);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kNotFound) errors[i] = error;
    }
  });
  for (const auto& error : errors) {
    if (error) throw Error(*error);
  }
}

std::unique_ptr<Origin> pin_remotely(Relay& relay, const store::RecordId& id) {
  return std::make_unique<RecordOrigin>(relay, id);
}

std::unique_ptr<Origin> pin_remotely(Relay& relay, const vm::VmRecord& vm, bool cold) {
  const Json reply = relay.send("POST", path_of(vm.id) + "/captures", {{"sync", cold}});
  const store::RecordId id =
      decoding("the reply of " + relay.url(), [&] { return reply.at("id").get<store::RecordId>(); });
  return std::make_unique<CaptureOrigin>(relay, id, vm);
}

std::unique_ptr<NewVms> fork_remotely(Relay& relay, const VmId& id, const vm::StartOptions& options,
                                      Progress& progress) {
  begin_starting(options, progress);
  Json request = encode_start(options);
  request["count"] = options.count;
  auto vms = std::make_unique<RemoteVms>(relay, options.count);
  const Json reply = relay.send("POST", path_of(id) + "/forks", request, progress);
  decoding("the reply of " + relay.url(), [&] {
    for (size_t i = 0; i < options.count; ++i) vms->add(i, reply.at("ids").at(i));
  });
  return vms;
}

}  // namespace aenv::client
