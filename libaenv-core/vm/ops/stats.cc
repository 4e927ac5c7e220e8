#include "vm/ops/stats.h"

#include <thread>

#include "storage/block/client.h"

namespace aenv::vm {
namespace {

using Seconds = std::chrono::duration<double>;

std::vector<pid_t> processes_of(const VmRecord& vm) {
  if (vm.state != VmState::kRunning || !vm.supervisor || !vm.vmm) return {};
  return {vm.supervisor->pid, vm.vmm->pid};
}

double cpu_seconds_of(const VmRecord& vm) {
  Clock::duration total{};
  for (const pid_t pid : processes_of(vm)) total += cpu_time_of(pid);
  return Seconds(total).count();
}

void add_disk(VmStats& stats, const block::ExportInfo& disk) {
  stats.disk.reads += disk.counters.reads;
  stats.disk.read_bytes += disk.counters.read_bytes;
  stats.disk.writes += disk.counters.writes;
  stats.disk.written_bytes += disk.counters.written_bytes;
  stats.upper_bytes += disk.upper_bytes;
}

}  // namespace

std::vector<VmStats> measure_vms(const store::Store& store, const std::vector<VmRecord>& vms,
                                 Milliseconds interval) {
  std::vector<VmStats> all(vms.size());
  if (std::ranges::all_of(vms, [](const VmRecord& vm) { return processes_of(vm).empty(); })) return all;
  const Clock::time_point began = Clock::now();
  for (size_t i = 0; i < vms.size(); ++i) all[i].cpu_seconds = cpu_seconds_of(vms[i]);
  std::this_thread::sleep_for(interval);
  const double elapsed_seconds = Seconds(Clock::now() - began).count();
  for (size_t i = 0; i < vms.size(); ++i) {
    const double before = std::exchange(all[i].cpu_seconds, cpu_seconds_of(vms[i]));
    all[i].cpu_percent = 100 * std::max(all[i].cpu_seconds - before, 0.0) / elapsed_seconds;
  }

  std::map<pid_t, VmStats*> by_process;
  for (size_t i = 0; i < vms.size(); ++i) {
    for (const pid_t pid : processes_of(vms[i])) {
      const MemoryUsage memory = memory_usage_of(pid);
      all[i].memory.private_bytes += memory.private_bytes;
      all[i].memory.shared_bytes += memory.shared_bytes;
      by_process[pid] = &all[i];
    }
  }
  for (const block::ExportInfo& info : block::Client(store).list()) {
    if (!info.writable || info.holders.empty()) continue;
    if (const auto holder = by_process.find(info.holders.front()); holder != by_process.end())
      add_disk(*holder->second, info);
  }
  return all;
}

void serialize(Codec& codec, VmStats& stats) {
  codec.required("cpu_seconds", stats.cpu_seconds);
  codec.required("cpu_percent", stats.cpu_percent);
  codec.required("private_bytes", stats.memory.private_bytes);
  codec.required("shared_bytes", stats.memory.shared_bytes);
  codec.required("reads", stats.disk.reads);
  codec.required("read_bytes", stats.disk.read_bytes);
  codec.required("writes", stats.disk.writes);
  codec.required("written_bytes", stats.disk.written_bytes);
  codec.required("upper_bytes", stats.upper_bytes);
}

}  // namespace aenv::vm
