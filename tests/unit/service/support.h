#pragma once

// A LocalService on a state directory of its own, whose admission and ownership record their calls.

#include "service/local_ownership.h"
#include "service/local_service.h"
#include "storage/store/workspace.h"
#include "unit/vm/support.h"

namespace aenv::service {

// The calls that the fakes have had, in order. For one thread at a time.
struct CallLog {
  std::vector<std::string> calls;
  std::map<std::string, ErrorCode> failures;  // the calls that are to throw, by their first word

  void note(const std::string& call) {
    calls.push_back(call);
    const auto failure = failures.find(call.substr(0, call.find(' ')));
    if (failure != failures.end()) fail(failure->second, "{} fails", failure->first);
  }
};

class FakeAdmission final : public Admission {
 public:
  explicit FakeAdmission(CallLog& log) : log_(log) {}

  Ticket admit(uint64_t count, uint64_t bytes) override { return issue("admit", count, bytes); }
  Ticket admit_new(uint64_t count, uint64_t bytes) override { return issue("admit_new", count, bytes); }
  void check_disk_room(uint64_t /*growth_bytes*/) const override { log_.note("check_disk_room"); }
  void check_disk_room_for_snapshot() const override { log_.note("check_disk_room_for_snapshot"); }

 private:
  Ticket issue(const char* call, uint64_t count, uint64_t bytes) {
    log_.note(fmt::format("{} {}x{}M", call, count, bytes / kMiB));
    return {nullptr, [this](void*) { log_.note("ticket returned"); }};
  }

  CallLog& log_;
};

// Does what LocalOwnership does, but has real locks, and can release VMs as a cluster would.
class FakeOwnership final : public Ownership {
 public:
  FakeOwnership(const store::Store& store, CallLog& log) : local_(store), log_(log) {}

  std::optional<vm::VmId> find(const std::string& word) override { return local_.find(word); }
  void settle(const vm::VmId& /*id*/) override { log_.note("settle"); }
  void erase_released(std::vector<vm::VmRecord>& records) override {
    std::erase_if(records, [&](const vm::VmRecord& record) { return released.contains(record.id); });
  }
  std::unique_ptr<Reservation> reserve(const RequestKey& key) override {
    log_.note(key.hash.empty() ? "reserve" : "reserve " + key.hash);
    return local_.reserve(key);
  }
  std::optional<vm::VmId> add(const std::vector<vm::VmId>& ids, const RequestKey& key) override {
    log_.note("add");
    return local_.add(ids, key);
  }
  VmLock lock(const vm::VmId& id) override { return {mutexes_, id}; }
  void note_pause(const VmLock& lock) override { note_locked("note_pause", lock); }
  void note_change(const VmLock& lock) override { note_locked("note_change", lock); }
  void claim(const VmLock& lock) override { note_locked("claim", lock); }
  void remove(const std::vector<vm::VmId>& ids, Progress& progress) override {
    log_.note("remove");
    local_.remove(ids, progress);
  }
  bool claim_volume(const std::string& /*name*/) override { return true; }
  void release_volume(const std::string& /*name*/) override {}

  std::set<vm::VmId> released;

 private:
  void note_locked(const char* call, const VmLock& lock) {
    EXPECT_TRUE(mutexes_.is_locked(lock.id())) << call;
    log_.note(call);
  }

  LocalOwnership local_;
  VmMutexes mutexes_;
  CallLog& log_;
};

// Only these variables count, and not the test's own environment.
inline store::Settings settings_with(const store::Store& store, std::vector<std::string> variables) {
  return store::Settings::load(store, Environment(std::move(variables)));
}

class ServiceTest : public testing::Test {
 protected:
  LocalService service_for(Audience audience, Engines engines = {}) {
    return LocalService({store_, [this]() -> const store::Settings& { return settings_; }, audience,
                         admission_, *catalog_, ownership_, metrics_, engines});
  }

  vm::VmId add_vm(const vm::VmRecord& record) {
    test::add_vm(store_, record);
    return record.id;
  }

  // An image with no layers, or with `guest` a snapshot. Another `user` gives another ID.
  store::Entry add_record(const std::vector<std::string>& names, const std::string& user = "root",
                          std::optional<store::GuestState> guest = std::nullopt) {
    store::Workspace workspace(store_);
    if (guest) {
      const store::NewLayer layer{workspace.folder() / "state", sha256("state")};
      write_file_atomically(layer.file, "state", Durability::kCrash);
      workspace.publish_layers({&layer, 1});
      guest->device_state = {layer.digest, 5};
    }
    const store::Record record{.defaults = {.user = user}, .guest = std::move(guest)};
    const store::RecordId id = workspace.publish_record(record);
    catalog_->publish(id, names);
    return {id, record};
  }

  // The calls since the last time that this was asked.
  std::vector<std::string> calls() { return std::exchange(log_.calls, {}); }

  const test::Scratch scratch_;
  const store::Store store_ = store::Store::open(scratch_ / "state");
  store::Settings settings_ = settings_with(store_, {});
  CallLog log_;
  FakeAdmission admission_{log_};
  FakeOwnership ownership_{store_, log_};
  const std::unique_ptr<Catalog> catalog_ = catalog_of(store_);
  Metrics metrics_;
  LocalService for_clients_ = service_for(Audience::kClients);
  LocalService for_operator_ = service_for(Audience::kOperator);
};

}  // namespace aenv::service
