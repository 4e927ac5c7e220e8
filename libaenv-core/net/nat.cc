#include "net/nat.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstdio>

#include "base/text.h"
#include "net/forwarding.h"
#include "net/links.h"
#include "net/ruleset.h"

namespace aenv::net {
namespace {

constexpr std::chrono::seconds kFirstRestartDelay{1};
constexpr std::chrono::seconds kMaxRestartDelay{32};

std::vector<Uplink> uplinks_for(const Nat::Options& options) {
  if (!options.links_only) return usable_uplinks(options.uplink);
  check_tun_is_usable();
  return {Uplink::kNone};
}

}  // namespace

Nat::Nat(Options options, PolicyEvaluator evaluator)
    : options_(std::move(options)),
      uplinks_(uplinks_for(options_)),
      host_changes_(watch_addresses()),
      // The resolver and the proxy work from the host's namespace, so the lack of an uplink does not stop
      // them.
      evaluator_(options_.links_only ? PolicyEvaluator(Policy::parse({}, {"all"})) : std::move(evaluator)),
      ruleset_(ruleset_for(evaluator_)) {
  if (options_.existing_namespace) namespace_ = open_file(*options_.existing_namespace, O_RDONLY);
  HelperJob job{.action = HelperJob::kOpen,
                .rules = ruleset_,
                .uplink = needs_program() ? "program" : std::string(to_string(uplink())),
                .link = veth_name(options_.vm_id),
                .in_user_namespace = needs_program() || !may_use_veth()};
  for (const LinkRoute& route : options_.links) job.linked.push_back(route.link.address.text());
  opener_.emplace(job, namespace_.get());
}

std::string Nat::ruleset_for(const PolicyEvaluator& evaluator) const {
  std::vector<Address> linked;
  linked.reserve(options_.links.size());
  for (const LinkRoute& route : options_.links) linked.push_back(route.link.address);
  return namespace_ruleset(evaluator, Links().own_ranges(), linked);
}

Nat::~Nat() {
  program_watcher_ = {};
  link_relay_.reset();
  gateway_.reset();
  opener_.reset();
  try {
    if (has_veth() && namespace_) remove_veths({veth_name(options_.vm_id)});
  } catch (const std::exception&) {
    // The kernel removes the veth with the namespace, and the next VM to end clears the host's rules.
  }
}

UniqueFd Nat::await_tap() {
  std::vector<UniqueFd> fds = opener_->await();
  namespace_ = std::move(fds.at(0));
  if (needs_program()) start_program(*opener_);
  return fds.size() > 1 ? std::move(fds[1]) : UniqueFd();
}

void Nat::start_program(const Helper& inside) {
  program_log_ =
      checked_fd(::memfd_create("uplink", MFD_CLOEXEC | MFD_ALLOW_SEALING), "making a file in memory");
  program_.emplace(start_uplink(uplink(), inside.pid(), program_log_.get()));
}

bool Nat::await_program(const Helper& inside, int stop_fd) {
  std::array fds{pollfd{inside.socket(), POLLIN, 0}, pollfd{program_->pidfd(), POLLIN, 0},
                 pollfd{stop_fd, POLLIN, 0}};
  poll_until(fds, Deadline::never());  // the helper bounds its wait
  return fds[1].revents == 0 && fds[2].revents == 0;
}

Error Nat::why_program_ended() const {
  return {ErrorCode::kFailed, fmt::format("{} ended: {}", to_string(uplink()),
                                          last_lines(read_file(fd_path(program_log_.get())), 2))};
}

// Stops the uplink program's log from growing. Nobody reads the log once the uplink is up, and the guest's
// packets could make the program fill it.
void Nat::seal_program_log() {
  if (::fcntl(program_log_.get(), F_ADD_SEALS, F_SEAL_GROW) != 0) fail_errno("sealing the uplink's log");
}

void Nat::await_ready() {
  while (program_ && !await_program(*opener_)) {
    if (uplinks_.size() == 1) throw why_program_ended();
    uplinks_.erase(uplinks_.begin());
    start_program(*opener_);
  }
  std::vector<UniqueFd> fds = opener_->await();
  opener_->dismiss();
  opener_.reset();
  const auto log = std::make_shared<DenialLog>(options_.denial_log, options_.console_log);
  std::vector<LinkAddress> names;
  names.reserve(options_.links.size());
  for (const LinkRoute& route : options_.links) names.push_back(route.link);
  if (!names.empty()) link_relay_.emplace(std::move(fds.at(4)), std::move(fds.at(5)), options_.links, log);
  gateway_.emplace(
      GatewaySockets{std::move(fds.at(0)), std::move(fds.at(1)), std::move(fds.at(2)), std::move(fds.at(3))},
      evaluator_, std::move(names), log, std::move(host_changes_), [this] { on_host_address_change(); });
  if (!program_) return;
  seal_program_log();
  program_watcher_ = std::jthread([this, wake_up = make_pipe()](const std::stop_token& stop) {
    restart_program_when_it_ends(stop, wake_up);
  });
}

// The namespace and its filter outlive the program, so the guest loses only the connections that were open.
void Nat::restart_program_when_it_ends(const std::stop_token& stop, const Pipe& wake_up) {
  const std::stop_callback wake(
      stop, [&] { [[maybe_unused]] const ssize_t written = ::write(wake_up.write_end.get(), "", 1); });
  const int stop_fd = wake_up.read_end.get();
  std::chrono::seconds delay = kFirstRestartDelay;
  do {
    try {
      if (program_) {
        std::array fds{pollfd{program_->pidfd(), POLLIN, 0}, pollfd{stop_fd, POLLIN, 0}};
        poll_until(fds, Deadline::never());
        if (stop.stop_requested()) return;
      }
      // The program gets no more privileges than at first, when "open" made a user namespace for it.
      Helper inside(
          HelperJob{.action = HelperJob::kReconnect, .in_user_namespace = !options_.existing_namespace},
          namespace_.get());
      inside.await();
      start_program(inside);
      const bool is_up = await_program(inside, stop_fd);
      if (stop.stop_requested()) return;
      if (!is_up) throw why_program_ended();
      inside.await();
      seal_program_log();
      delay = kFirstRestartDelay;
    } catch (const std::exception& error) {
      program_.reset();
      // A supervisor's stderr is its VM's console log.
      if (delay == kFirstRestartDelay)
        std::fprintf(stderr, "aenv: the guest is cut off until its uplink starts again: %s\n", error.what());
      delay = std::min(2 * delay, kMaxRestartDelay);
    }
  } while (!wait_readable(stop_fd, Deadline::after(delay)));
}

void Nat::enforce(PolicyEvaluator evaluator) {
  if (options_.links_only) return;
  const std::lock_guard lock(mutex_);
  update_filter(evaluator);
  evaluator_ = std::move(evaluator);
  gateway_->set_evaluator(evaluator_);
}

void Nat::update_filter(const PolicyEvaluator& evaluator) {
  std::string ruleset = ruleset_for(evaluator);
  if (ruleset == ruleset_) return;
  // If the helper fails, we do not know which rules are installed, so the next call must not skip its work.
  ruleset_.clear();
  run_helper({.action = HelperJob::kFilter, .rules = ruleset}, namespace_.get());
  ruleset_ = std::move(ruleset);
}

// The filter must keep the guest from a new address of the host. That address may also be on a link that does
// not forward yet.
void Nat::on_host_address_change() {
  const std::lock_guard lock(mutex_);
  update_filter(evaluator_);
  if (has_veth() && !links_without_forwarding().empty()) run_helper({.action = HelperJob::kRoute});
}

}  // namespace aenv::net
