#include "net/gateway.h"

#include <atomic>

#include "base/error.h"
#include "base/socket.h"
#include "net/netlink.h"
#include "net/proxy.h"
#include "net/resolver.h"

namespace aenv::net {
namespace {

constexpr int kMaxWorkers = 512;
constexpr std::chrono::seconds kQueryTimeout{10};
constexpr size_t kMaxDatagramBytes = 1500;
constexpr std::string_view kDnsClient = "the guest";

}  // namespace

// The state that the worker threads share. They are detached, and may outlive the gateway.
struct GuestGateway::Shared {
  Shared(GatewaySockets given, const PolicyEvaluator& evaluator, std::vector<LinkAddress> linked,
         std::shared_ptr<DenialLog> denials)
      : sockets(std::move(given)),
        links(std::move(linked)),
        log(std::move(denials)),
        proxy(std::make_shared<PolicyEvaluator>(evaluator), *log, lookups) {}

  std::string answer_to(std::string_view query, bool over_udp) {
    return answer_query(query, over_udp, *proxy.evaluator(), *log, lookups, links);
  }

  void answer_over_tcp(int client) {
    for (std::array<std::byte, 2> length{};;) {
      const Deadline deadline = Deadline::after(kQueryTimeout);
      if (read_up_to(client, length, kDnsClient, deadline) < length.size()) return;
      std::string query(load_be<uint16_t>(length.data()), '\0');
      if (read_up_to(client, as_mutable_bytes(query), kDnsClient, deadline) < query.size()) return;
      const std::string answer = answer_to(query, false);
      if (answer.empty()) return;
      store_be(length.data(), static_cast<uint16_t>(answer.size()));
      send_all(client, as_bytes(std::string(as_text(length)) + answer), kDnsClient,
               Deadline::after(kQueryTimeout));
    }
  }

  const GatewaySockets sockets;
  const std::vector<LinkAddress> links;
  const std::shared_ptr<DenialLog> log;
  Lookups lookups;
  Proxy proxy;
  std::atomic<int> workers = 0;
};

GuestGateway::GuestGateway(GatewaySockets sockets, const PolicyEvaluator& evaluator,
                           std::vector<LinkAddress> links, std::shared_ptr<DenialLog> log,
                           UniqueFd host_changes, std::function<void()> on_host_change)
    : shared_(std::make_shared<Shared>(std::move(sockets), evaluator, std::move(links), std::move(log))),
      host_changes_(std::move(host_changes)),
      on_host_change_(std::move(on_host_change)),
      waiter_([this](int stop_fd) { step(stop_fd); }) {}

void GuestGateway::set_evaluator(const PolicyEvaluator& evaluator) {
  shared_->proxy.set_evaluator(std::make_shared<PolicyEvaluator>(evaluator));
  // Drain the filter's log socket. The filter logs at most a few hundred packets in a burst, and this many
  // rounds are enough to read them.
  constexpr int kMaxRounds = 16;
  int rounds = 0;
  do {
    log_refused_packets();
  } while (++rounds < kMaxRounds && wait_readable(shared_->sockets.packet_log.get(), Deadline::after({})));
  shared_->log->forget_recent();
}

void GuestGateway::log_refused_packets() {
  const std::lock_guard lock(packet_log_mutex_);
  read_packet_log(shared_->sockets.packet_log.get(), *shared_->log);
}

template <typename Work>
void GuestGateway::run_on_worker(Work work) {
  if (shared_->workers >= kMaxWorkers) return;
  std::thread([shared = shared_, work = std::move(work)]() mutable {
    try {
      work(*shared);
    } catch (const std::exception&) {
      // The guest sees its connection end, or asks again.
    }
    --shared->workers;
  }).detach();
  ++shared_->workers;
}

void GuestGateway::step(int stop_fd) {
  const GatewaySockets& sockets = shared_->sockets;
  enum { kDnsUdp, kDnsTcp, kProxy, kPacketLog, kHostChanges };
  std::vector<pollfd> fds;
  for (const UniqueFd* socket :
       {&sockets.dns_udp, &sockets.dns_tcp, &sockets.proxy, &sockets.packet_log, &host_changes_}) {
    fds.push_back({socket->get(), POLLIN, 0});
  }
  fds.push_back({stop_fd, POLLIN, 0});
  poll_until(fds, host_change_due_);

  if (fds[kDnsUdp].revents != 0) take_query();
  if (UniqueFd client = fds[kDnsTcp].revents != 0 ? accept_client(fds[kDnsTcp].fd) : UniqueFd())
    run_on_worker([client = std::move(client)](Shared& shared) { shared.answer_over_tcp(client.get()); });
  if (UniqueFd client = fds[kProxy].revents != 0 ? accept_client(fds[kProxy].fd) : UniqueFd())
    run_on_worker(
        [client = std::move(client)](Shared& shared) mutable { shared.proxy.serve(std::move(client)); });
  if (fds[kPacketLog].revents != 0) log_refused_packets();
  if (fds[kHostChanges].revents != 0 || host_change_due_.passed()) {
    read_notifications(host_changes_.get(), {});
    host_change_due_ = Deadline::after(PollingThread::kRetryInterval);
    on_host_change_();
    host_change_due_ = Deadline::never();
  }
}

void GuestGateway::take_query() {
  std::string query(kMaxDatagramBytes, '\0');
  sockaddr_storage asker{};
  socklen_t length = sizeof asker;
  const ssize_t count = ::recvfrom(shared_->sockets.dns_udp.get(), query.data(), query.size(), 0,
                                   reinterpret_cast<sockaddr*>(&asker), &length);
  if (count <= 0) return;
  query.resize(static_cast<size_t>(count));
  run_on_worker([query = std::move(query), asker, length](Shared& shared) {
    const std::string answer = shared.answer_to(query, true);
    if (answer.empty()) return;
    ::sendto(shared.sockets.dns_udp.get(), answer.data(), answer.size(), 0,
             reinterpret_cast<const sockaddr*>(&asker), length);
  });
}

}  // namespace aenv::net
