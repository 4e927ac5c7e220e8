#include "net/helper_jobs.h"

#include "base/json.h"
#include "base/rpc.h"
#include "net/denials.h"
#include "net/host_router.h"
#include "net/links.h"
#include "net/namespace.h"
#include "net/ruleset.h"
#include "net/tcp.h"

namespace aenv::net {
namespace {

constexpr std::string_view kSupervisor = "the VM's supervisor";
// A quarter of the connection tracking that Linux gives a host with between 1 and 4 GiB of memory.
constexpr uint32_t kMaxGuestConnections = 16384;

class Job {
 public:
  explicit Job(int socket) : socket_(socket) {}
  void run();

 private:
  void open(const Json& job, UniqueFd inside);
  void reply(std::span<const int> fds = {}) const {
    send_message(socket_, {{"result", nullptr}}, kSupervisor, Deadline::never(), fds);
  }

  const int socket_;
  // Closing one waits for the kernel, so they last until after the reply.
  std::optional<Nftables> filter_;
  std::optional<Nftables> host_filter_;
};

void Job::run() {
  Json job;
  std::vector<UniqueFd> fds;
  if (!receive_message(socket_, job, kSupervisor, Deadline::never(), &fds)) return;
  const std::string action = job.at("do");
  if (!fds.empty()) check_is_not_ours(fds.front().get());
  if (action == "open") return open(job, fds.empty() ? UniqueFd() : std::move(fds.front()));
  if (action == "filter") {
    enter_namespace(fds.at(0).get());
    filter_.emplace().run(job.at("rules"));
  } else if (action == "reconnect") {
    const int inside = fds.at(0).get();
    job.at("in_user_namespace").get<bool>() ? enter_namespace_and_its_owner(inside) : enter_namespace(inside);
    reply();
    Links links;
    await_uplink(links);
  } else if (action == "route") {
    open_host_router(host_filter_.emplace());
  } else if (action == "close") {
    Links links;
    for (const Json& name : job.at("links")) links.remove(name);
    close_host_router(host_filter_.emplace());
  } else {
    fail(ErrorCode::kFailed, "aenv-net-helper cannot '{}'; pause and resume the VM", action);
  }
  reply();
}

void Job::open(const Json& job, UniqueFd inside) {
  const UniqueFd host = own_namespace();
  if (inside) {
    enter_namespace(inside.get());
    reply(std::array{inside.get()});
  } else {
    inside = make_namespace(job.at("in_user_namespace"));
    reply(std::array{inside.get(), make_tap().get()});
  }
  // The filter is in place before any packet can pass.
  const std::string rules = job.at("rules");
  try {
    filter_.emplace().run(rules + connection_limit_ruleset(kMaxGuestConnections));
  } catch (const Error&) {
    // A kernel may lack nft_connlimit. Any other fault shows again here.
    filter_.emplace().run(rules);
  }
  Links links;
  become_gateway(links);
  const Endpoint resolver{layout::kGateway, layout::kDnsPort};
  const std::array sockets{bind_udp(resolver), listen_tcp(resolver),
                           listen_tcp({layout::kGateway, layout::kProxyPort}), open_packet_log()};
  if (job.at("uplink") == "veth") {
    leave_by_veth(links, host.get(), job.at("link"));
    open_host_router(host_filter_.emplace());
  } else if (job.at("uplink") == "program") {
    await_uplink(links);
  }
  reply(std::array{sockets[0].get(), sockets[1].get(), sockets[2].get(), sockets[3].get()});
}

}  // namespace

bool do_helper_job(int socket) {
  Job job(socket);
  try {
    job.run();
    return true;
  } catch (const std::exception&) {
    return reply_with(socket, []() -> Json { throw; });
  }
}

}  // namespace aenv::net
