#include "interrupt.h"

#include <sys/signalfd.h>

#include <array>
#include <csignal>

namespace aenv::forks {
namespace {

constexpr Milliseconds kTickInterval{200};
// Signals within this time of the first one are ignored. timeout(1) and CI runners signal both the process
// and its group, so one request to stop can arrive twice.
constexpr std::chrono::seconds kRepeatedSignalWindow{1};
constexpr std::chrono::seconds kMaxStopTime{30};

UniqueFd catch_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGINT);
  ::sigaddset(&signals, SIGTERM);
  struct sigaction hangup {};
  const bool under_nohup = ::sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler == SIG_IGN;
  if (!under_nohup) ::sigaddset(&signals, SIGHUP);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return checked_fd(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "catching signals");
}

}  // namespace

InterruptWatch::InterruptWatch(std::function<void()> tick)
    : tick_(std::move(tick)), signals_(catch_signals()), thread_([this] { watch(); }) {}

InterruptWatch::~InterruptWatch() { alive_.write_end.reset(); }

void InterruptWatch::watch() {
  Deadline echo_ends = Deadline::never();
  Deadline give_up = Deadline::never();
  for (;;) {
    std::array<pollfd, 2> fds{{{signals_.get(), POLLIN, 0}, {alive_.read_end.get(), POLLIN, 0}}};
    poll_until(fds, Deadline::after(kTickInterval));
    if (fds[1].revents != 0) return;
    signalfd_siginfo signal{};
    const bool signalled = ::read(signals_.get(), &signal, sizeof signal) == sizeof signal;
    if ((signalled && echo_ends.passed()) || give_up.passed()) die_if_interrupted();
    if (signalled && signal_ == 0) {
      signal_ = static_cast<int>(signal.ssi_signo);
      echo_ends = Deadline::after(kRepeatedSignalWindow);
      give_up = Deadline::after(kMaxStopTime);
      interrupted_.request_stop();
    }
    tick_();
  }
}

void InterruptWatch::die_if_interrupted() const {
  const int number = signal_;
  if (number == 0) return;
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, number);
  std::signal(number, SIG_DFL);
  ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(number);
  ::_exit(128 + number);  // reached only as PID 1, which the signal does not kill
}

}  // namespace aenv::forks
