#include "service/capacity.h"

#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"

namespace aenv::service {
namespace {

constexpr std::chrono::seconds kSlotTimeout{15};
// The default limits are only rough, so under them a start may reuse a census that is up to this old.
constexpr std::chrono::seconds kCensusLife{1};
constexpr int kMaxCensusesForOneStart = 3;
// The memory that a guest takes as soon as it runs. The memory reserve covers what the guest takes later.
constexpr uint64_t kStartBytes = 64 * kMiB;

// Returns the number in a line like "NAME 123 kB", or 0.
uint64_t figure_in(std::string_view text, std::string_view name) {
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with(name))
      return parse_unsigned(split(trim(line.substr(name.size())), ' ').front()).value_or(0);
  }
  return 0;
}

std::string read_group_file(const char* name) {
  const UniqueFd file(::open((Path("/sys/fs/cgroup") / name).c_str(), O_RDONLY | O_CLOEXEC));
  return file ? read_to_end(file.get(), name, kMiB) : "";
}

}  // namespace

HostMemory HostMemory::measure() {
  const std::string text = read_file("/proc/meminfo");
  HostMemory memory{figure_in(text, "MemTotal:") * kKiB, figure_in(text, "MemAvailable:") * kKiB};
  // The root cgroup has a limit only when it is seen from inside a container.
  for (const auto& [limit_file, use_file, statistics_file, idle_cache] :
       {std::array{"memory.max", "memory.current", "memory.stat", "inactive_file "},
        std::array{"memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat",
                   "total_inactive_file "}}) {
    const uint64_t limit = figure_in(read_group_file(limit_file), "");
    if (limit == 0 || limit >= memory.total_bytes) continue;
    const uint64_t room = limit + figure_in(read_group_file(statistics_file), idle_cache);
    memory.total_bytes = limit;
    memory.available_bytes =
        std::min(memory.available_bytes, room - std::min(room, figure_in(read_group_file(use_file), "")));
  }
  return memory;
}

void Capacity::return_ticket(Load load) {
  const std::lock_guard lock(mutex_);
  starting_ = starting_ - load;
  returned_ = returned_ + load;
  free_ticket_slot();
}

void Capacity::free_ticket_slot() {
  --tickets_;
  slot_freed_.notify_all();
}

// Returns the last census, or takes a new one if the last began before `not_before`. A VM's record is read
// only once for as long as its supervisor lives.
Capacity::Census Capacity::take_census(Clock::time_point not_before) {
  const std::lock_guard counting(census_mutex_);
  if (census_ && census_->began >= not_before) return *census_;
  Census census{.began = Clock::now()};
  {
    const std::lock_guard lock(mutex_);
    census.returned_before = returned_;
  }
  std::map<vm::VmId, Guest> now;
  for (const vm::VmId& id : vm::list_vm_ids(store_)) {
    const vm::VmFolder folder(store_, id);
    if (const auto old = known_.find(id); old != known_.end() && old->second.supervisor.alive()) {
      now.insert(*old);
    } else if (const auto record = path_exists(folder.live()) ? folder.observe() : std::nullopt;
               record && record->state == vm::VmState::kRunning && record->supervisor &&
               record->pool.empty()) {
      now.insert({id, {*record->supervisor, record->checkpoint.machine.memory_bytes}});
    }
  }
  known_ = std::move(now);
  for (const auto& [id, guest] : known_) census.running = census.running + Load{1, guest.memory_bytes};
  census_ = census;
  return census;
}

Capacity::Load Capacity::running() { return take_census(Clock::now()).running; }

void Capacity::close(Deadline deadline) {
  std::unique_lock lock(mutex_);
  closed_ = true;
  slot_freed_.wait_until(lock, std::min(deadline, Deadline::after(kSlotTimeout)).time(),
                         [&] { return tickets_ == 0; });
}

void Capacity::open() {
  const std::lock_guard lock(mutex_);
  closed_ = false;
}

bool Capacity::has_memory_for(uint64_t count, const HostMemory& memory) const {
  return memory.available_bytes >=
         limits_.reserve_bytes.value_or(memory.total_bytes / 10) + count * kStartBytes;
}

std::optional<std::string> Capacity::why_full(Load running, Load starting, const HostMemory& memory) const {
  const Load total = running + starting;
  if (limits_.sandboxes && total.sandboxes > *limits_.sandboxes)
    return fmt::format("it runs at most {} sandboxes", *limits_.sandboxes);
  if (const uint64_t max_bytes = max_promised_bytes(memory); total.promised_bytes > max_bytes)
    return fmt::format("its guests may have at most {} of memory together", format_size(max_bytes));
  if (!has_memory_for(starting.sandboxes, memory))
    return fmt::format("it has only {} of memory available", format_size(memory.available_bytes));
  return std::nullopt;
}

Capacity::Ticket Capacity::admit(uint64_t count, uint64_t memory_bytes_each) {
  // Starting more guests at once would finish no sooner.
  const size_t max_tickets = 2 * count_cpus();
  {
    std::unique_lock lock(mutex_);
    if (!slot_freed_.wait_for(lock, kSlotTimeout, [&] { return tickets_ < max_tickets; }))
      fail(ErrorCode::kOverloaded, "the node is busy starting other sandboxes");
    if (closed_) fail(ErrorCode::kOverloaded, "the node is draining");
    ++tickets_;
  }
  ScopeExit give_up([&] {
    const std::lock_guard lock(mutex_);
    free_ticket_slot();
  });
  const Load wanted{count, count * memory_bytes_each};
  const bool is_exact = limits_.sandboxes || limits_.promised_bytes;
  const Clock::time_point asked = Clock::now();
  for (int attempt = 1;; ++attempt) {
    const Census census = take_census(attempt == 1 && !is_exact ? asked - kCensusLife : Clock::now());
    const HostMemory memory = HostMemory::measure();
    std::unique_lock lock(mutex_);
    // `since` counts the guests that have started since the census began. The census may include them too, so
    // the sum can be too high but never too low. A refusal is therefore checked again with a new census.
    const Load since = returned_ - census.returned_before;
    const auto reason = why_full(census.running + since, starting_ + wanted, memory);
    if (!reason) {
      starting_ = starting_ + wanted;
      give_up.dismiss();
      lock.unlock();
      return {nullptr, [this, wanted](void*) { return_ticket(wanted); }};
    }
    if ((census.began >= asked && since.sandboxes == 0) || attempt == kMaxCensusesForOneStart)
      fail(ErrorCode::kOverloaded, "the node is full: {}", *reason);
  }
}

Capacity::Ticket Capacity::admit_new(uint64_t count, uint64_t memory_bytes_each) {
  if (reserve_.room_bytes(DiskSpace::of(store_.root())) == 0) {
    fail(ErrorCode::kOverloaded,
         "the node is full: its disk has no more free space than the setting disk-reserve keeps");
  }
  return admit(count, memory_bytes_each);
}

std::optional<Capacity::Ticket> Capacity::try_admit_build() {
  for (size_t running = builds_running_; running < kMaxBuilds;) {
    if (builds_running_.compare_exchange_weak(running, running + 1))
      return Ticket(nullptr, [this](void*) { --builds_running_; });
  }
  return std::nullopt;
}

void Capacity::check_disk_room(uint64_t growth_bytes) const {
  reserve_.check(DiskSpace::of(store_.root()), growth_bytes);
}

void Capacity::check_disk_room_for_snapshot() const {
  const DiskSpace space = DiskSpace::of(store_.root());
  if (space.free_bytes < reserve_.size_bytes(space) / 2) reserve_.check(space, 1);
}

}  // namespace aenv::service
