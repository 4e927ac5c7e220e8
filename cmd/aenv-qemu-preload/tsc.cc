// Keeps an emulated guest's time stamp counter running at the rate of the host on which the guest booted.
//
// Under emulation, RDTSC in a guest reads the host's counter, whose rate the guest's kernel measures only
// once, at boot. If the guest were restored on a host with another rate, all its clocks would run at the
// wrong speed. On such a host, we have the host's kernel raise SIGSEGV whenever QEMU executes RDTSC. The
// signal handler then computes the counter from the monotonic clock, at the rate that the guest expects.

#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "vmm/qemu/preload.h"

namespace {

// An upper bound on the size of the vDSO, the kernel's code for reading the clock in user space. An RDTSC in
// the vDSO must get the host's true counter.
constexpr uint64_t kMaxVdsoBytes = 16 << 10;

uint64_t rate_mhz = 0;  // the rate to imitate, or 0 if the guest reads the host's counter
uint64_t vdso_start = 0;

uint64_t read_true_counter(unsigned* processor) {
  ::prctl(PR_SET_TSC, PR_TSC_ENABLE);
  const uint64_t ticks = __rdtscp(processor);
  ::prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
  return ticks;
}

uint64_t read_imitated_counter() {
  timespec now{};
  ::syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
  return static_cast<uint64_t>(now.tv_sec) * rate_mhz * 1'000'000 +
         static_cast<uint64_t>(now.tv_nsec) * rate_mhz / 1000;
}

void on_fault(int /*signal*/, siginfo_t* fault, void* context) {
  auto& registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto address = static_cast<uint64_t>(registers[REG_RIP]);
  const auto* code = reinterpret_cast<const char*>(address);
  const bool is_rdtsc = fault->si_code == SI_KERNEL && std::memcmp(code, "\x0f\x31", 2) == 0;
  const bool is_rdtscp = fault->si_code == SI_KERNEL && std::memcmp(code, "\x0f\x01\xf9", 3) == 0;
  if (!is_rdtsc && !is_rdtscp) {
    ::signal(SIGSEGV, SIG_DFL);  // the instruction faults again, and ends QEMU
    return;
  }
  unsigned processor = 0;
  const uint64_t ticks =
      address - vdso_start < kMaxVdsoBytes ? read_true_counter(&processor) : read_imitated_counter();
  registers[REG_RAX] = static_cast<greg_t>(ticks & UINT32_MAX);
  registers[REG_RDX] = static_cast<greg_t>(ticks >> 32);
  if (is_rdtscp) registers[REG_RCX] = processor;
  registers[REG_RIP] += is_rdtscp ? 3 : 2;
}

__attribute__((constructor)) void imitate_counter() {
  const char* wanted = std::getenv(aenv::vmm::kTscRateVariable);
  // Do nothing in a wrapper script that starts QEMU. PR_SET_TSC survives an exec and a signal handler does
  // not, so the next program would crash on its first RDTSC.
  if (wanted == nullptr || !aenv::vmm::is_in_qemu()) return;
  // This avoids strtoull, because newer headers redirect it to a symbol that QEMU's C library may lack.
  for (; *wanted != '\0'; ++wanted) rate_mhz = rate_mhz * 10 + static_cast<uint64_t>(*wanted - '0');
  vdso_start = ::getauxval(AT_SYSINFO_EHDR);
  struct sigaction action {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  // No other handler may run inside this one, since it might read the counter.
  ::sigfillset(&action.sa_mask);
  if (::sigaction(SIGSEGV, &action, nullptr) != 0 || ::prctl(PR_SET_TSC, PR_TSC_SIGSEGV) != 0) std::abort();
}

// Returns the C library's definition of a function that we replace.
template <typename Function>
Function* original(Function*& cached, const char* name) {
  if (cached == nullptr) cached = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
  return cached;
}

}  // namespace

// While RDTSC faults, the next two functions make a system call instead of using the vDSO, which executes
// RDTSC. QEMU reads the clock very often, and a system call is quicker than a fault. QEMU also reads it with
// signals blocked, when a fault would kill the process.
extern "C" int clock_gettime(clockid_t clock, timespec* now) noexcept {
  static int (*next)(clockid_t, timespec*) = nullptr;
  return rate_mhz != 0 ? static_cast<int>(::syscall(SYS_clock_gettime, clock, now))
                       : original(next, "clock_gettime")(clock, now);
}

extern "C" int gettimeofday(timeval* now, void* zone) noexcept {
  static int (*next)(timeval*, void*) = nullptr;
  return rate_mhz != 0 ? static_cast<int>(::syscall(SYS_gettimeofday, now, zone))
                       : original(next, "gettimeofday")(now, zone);
}
