#pragma once

// service/ has the one implementation of what a command can ask for: start, fork, wake, pause, remove, pull,
// build and the rest. The local commands, the native routes and the E2B routes all translate to VmService,
// which is below. LocalService carries it out on this host, and client/remote_service.h passes it on to a
// server.

#include <memory>
#include <variant>

#include "base/progress.h"
#include "guest/protocol/session.h"
#include "service/vm_info.h"
#include "storage/store/removal.h"
#include "vm/model/amendment.h"
#include "vm/ops/copy.h"
#include "vm/ops/snapshot.h"

namespace aenv::build {
class Observer;
class Tree;
struct Options;
struct Result;
struct Spec;
}  // namespace aenv::build

namespace aenv::service {

class HostCopies;

// An image or snapshot, or a VM to fork.
using Source = std::variant<store::Entry, vm::VmId>;

// An idempotency key. All attempts at a start that have the same key yield one VM.
struct RequestKey {
  std::string hash;  // empty if the request has no key
  // The number of the attempt, from 1, if a gateway has made up the key, and otherwise 0. A gateway has given
  // up on its earlier attempts, so a later attempt replaces any VM that they have started.
  uint64_t attempt = 0;
  Milliseconds timeout{0};  // how long to wait for another attempt that is under way
};

struct StartRequest {
  vm::VmSpec spec;
  uint32_t count = 1;  // with more than one, names get "-1", "-2" and so on
  // Only a server sets `key` and `check_wanted`. The key is ignored unless `count` is 1.
  RequestKey key;
  std::function<void()> check_wanted;  // throws if nobody waits for the VMs any more
  std::shared_ptr<HostCopies> copies;  // may be null
};

// VMs that have just started. Unless they are kept, they are removed when this object or this process ends.
class NewVms {
 public:
  virtual ~NewVms() = default;
  [[nodiscard]] virtual std::vector<vm::VmId> ids() const = 0;
  // On return the VMs survive the end of this process and a power cut, so their IDs may be given to the user.
  virtual void keep() = 0;
  // Removes the VMs now, and reports the failures and warnings that the destructor would swallow.
  virtual void remove(Progress& progress) = 0;
};

// A source as it was at one instant, from which VMs can be started even after its name has moved or its VM
// has changed. Thread-safe.
class PinnedSource {
 public:
  virtual ~PinnedSource() = default;
  virtual std::unique_ptr<NewVms> start(const StartRequest& request, Progress& progress) = 0;
};

enum class Listing {
  kAsFound,
  kAfterCleanUp,  // VMs that are abandoned or overdue are removed first
};

// How an argument may refer to an image or snapshot.
enum class Lookup {
  kRef,   // anything that store::try_resolve takes; the record is marked as used
  kName,  // only a name
  kId,    // only a whole ID
};

struct Records {
  std::vector<store::Entry> entries;  // images and then snapshots, each oldest first
  std::vector<std::string> problems;  // the errors of the records that cannot be read
};

struct PullRequest {
  std::string source;
  std::optional<std::string> name;
  bool refresh = true;  // if false, and `source` already refers to an image, nothing is pulled
  bool eager = false;
  // `platform` and `disk_size` are as a user typed them, and are parsed on the host that does the pull.
  std::optional<std::string> platform;
  std::optional<std::string> disk_size;
  // `plain_http` and `ca_file` are for the host's operator, and are never sent to a server.
  bool plain_http = false;
  std::optional<Path> ca_file;
};

// Whatever a call makes is durable when it returns. Thread-safe. A service must outlast the objects that it
// returns.
class VmService {
 public:
  virtual ~VmService() = default;

  // Finding VMs.

  // Finds a VM by its name, its ID or the start of its ID. Throws kUsage if the word is ambiguous.
  virtual std::optional<vm::VmId> find_vm(const std::string& word) = 0;
  // Like find_vm, but throws kNotFound if there is no such VM.
  vm::VmId resolve_vm(const std::string& word);
  virtual VmInfo describe_vm(const vm::VmId& id) = 0;
  virtual Document inspect_vm(const vm::VmId& id) = 0;
  // Lists the VMs, oldest first.
  virtual std::vector<VmInfo> list_vms(Listing listing, Progress& progress) = 0;
  // This reads no record, so it includes VMs that `list_vms` could not describe.
  virtual std::vector<vm::VmId> list_vm_ids() = 0;
  virtual std::string read_console(const vm::VmId& id) = 0;
  // Returns once the VM's console log has all that its network has refused so far.
  virtual void flush_denials(const vm::VmId& id) = 0;
  // Returns one result for each VM. The result is all zeros for a VM that is not running.
  virtual std::vector<vm::VmStats> measure_vms(const std::vector<vm::VmId>& ids, Milliseconds interval) = 0;

  // Starting and forking.

  // Resolves a word that may be a VM or a REF. Throws kUsage if the word is both.
  virtual Source resolve_source(const std::string& word) = 0;
  // If any VM fails to start, all of them are removed.
  virtual std::unique_ptr<NewVms> start(const Source& source, const StartRequest& request,
                                        Progress& progress) = 0;
  // With `for_cold_boot`, a running guest first syncs its files to disk, since a cold boot does not inherit
  // its memory.
  virtual std::unique_ptr<PinnedSource> pin(const Source& source, bool for_cold_boot) = 0;
  // How many guests can be busy at once.
  virtual uint64_t count_cores() = 0;

  // Using a VM.

  // The connector's first call connects to the guest's agent, and wakes a VM that is asleep.
  virtual agent::Connector connector_for(const vm::VmId& id) = 0;
  vm::Guest reach(const vm::VmId& id);
  virtual void pause(const vm::VmId& id) = 0;
  virtual void resume(const vm::VmId& id, Progress& progress) = 0;
  virtual void change_lifetime(const vm::VmId& id, const vm::LifetimeChange& change) = 0;
  virtual void amend(const vm::VmId& id, const vm::Amendment& amendment) = 0;
  // Takes the VM back to `source`, or without one to what it started from. A failure leaves it as it was.
  virtual void reset(const vm::VmId& id, const std::optional<store::Entry>& source, Progress& progress) = 0;
  // Removes VMs in any state. A VM that has gone already is no error.
  virtual void remove(const std::vector<vm::VmId>& ids, Progress& progress) = 0;

  // Making images and snapshots. If the given name already exists, it is pointed at the new record.

  virtual vm::Snapshot snapshot(const vm::VmId& id, const std::optional<std::string>& name,
                                const vm::SnapshotOptions& options, Progress& progress) = 0;
  // Makes an image of the VM's disk that is mounted at `mount_path`, even if the VM is lost or has failed.
  virtual store::RecordId recover_disk(const vm::VmId& id, const std::string& mount_path,
                                       const std::optional<std::string>& name, Progress& progress) = 0;
  virtual store::RecordId squash(const store::RecordId& id, const std::optional<std::string>& name,
                                 Progress& progress) = 0;
  virtual store::RecordId pull(const PullRequest& request, Progress& progress) = 0;
  // COPY instructions read from `context`. Names are pointed at the result only once the whole build has
  // succeeded, and builds of one name run one at a time.
  virtual build::Result build(const build::Spec& spec, const build::Options& options, build::Tree& context,
                              build::Observer& observer, Progress& progress) = 0;

  // Finding and removing images and snapshots.

  virtual std::optional<store::Entry> look_up(const std::string& word, Lookup lookup) = 0;
  // Looks up a REF, and throws kNotFound if it refers to nothing.
  store::Entry resolve(const std::string& ref);
  virtual Records list_records(bool with_images) = 0;
  virtual store::NamesByRecord list_names() = 0;
  // Returns one result for each REF, in order. The result is empty for a REF that refers to nothing.
  virtual std::vector<std::optional<store::Removal>> plan_removals(const std::vector<std::string>& refs) = 0;
  virtual void remove_records(const std::vector<store::Removal>& removals) = 0;

 protected:
  // Decides the result of `resolve_source`, given the VM and the record that the word refers to, if any.
  static Source choose_source(const std::string& word, const std::optional<vm::VmId>& vm,
                              std::optional<store::Entry> entry);
};

}  // namespace aenv::service
