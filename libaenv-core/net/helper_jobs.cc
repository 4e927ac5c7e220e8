#include "net/helper_jobs.h"

#include "base/rpc.h"
#include "net/denials.h"
#include "net/helper.h"
#include "net/host_router.h"
#include "net/links.h"
#include "net/namespace.h"
#include "net/ruleset.h"
#include "net/tcp.h"

namespace aenv::net {
namespace {

constexpr std::string_view kSupervisor = "the VM's supervisor";
// The limit is a quarter of the connection tracking table that Linux gives a host with between 1 and 4 GiB of
// memory.
constexpr uint32_t kMaxGuestConnections = 16384;

// A reply in the form of base/rpc.h. Its result is null, since all that a job gives back is descriptors.
struct EmptyReply {
  Document result;
};

void serialize(Codec& codec, EmptyReply& reply) { codec.defaulted("result", reply.result); }

class Job {
 public:
  explicit Job(int socket) : socket_(socket) {}
  void run();

 private:
  void open(const HelperJob& job, UniqueFd inside);
  void reply(std::span<const int> fds = {}) const {
    send_message(socket_, Document::of(EmptyReply()).json(), kSupervisor, Deadline::never(), fds);
  }

  const int socket_;
  // Closing an Nftables blocks on the kernel, so these are kept until after the reply has been sent.
  std::optional<Nftables> filter_;
  std::optional<Nftables> host_filter_;
};

void Job::run() {
  std::vector<UniqueFd> fds;
  const std::optional<Document> message = receive_document(socket_, kSupervisor, Deadline::never(), &fds);
  if (!message) return;
  const auto job = message->as<HelperJob>("the job");
  if (!fds.empty()) check_is_not_ours(fds.front().get());
  if (job.action == HelperJob::kOpen) return open(job, fds.empty() ? UniqueFd() : std::move(fds.front()));
  if (job.action == HelperJob::kFilter) {
    enter_namespace(fds.at(0).get());
    filter_.emplace().run(job.rules);
  } else if (job.action == HelperJob::kReconnect) {
    const int inside = fds.at(0).get();
    job.in_user_namespace ? enter_namespace_and_its_owner(inside) : enter_namespace(inside);
    reply();
    Links links;
    await_uplink(links);
  } else if (job.action == HelperJob::kRoute) {
    open_host_router(host_filter_.emplace());
  } else if (job.action == HelperJob::kClose) {
    Links links;
    for (const std::string& name : job.links) links.remove(name);
    close_host_router(host_filter_.emplace());
  } else {
    fail(ErrorCode::kFailed, "aenv-net-helper cannot '{}'; pause and resume the VM", job.action);
  }
  reply();
}

void Job::open(const HelperJob& job, UniqueFd inside) {
  const UniqueFd host = own_namespace();
  if (inside) {
    enter_namespace(inside.get());
    reply(std::array{inside.get()});
  } else {
    inside = make_namespace(job.in_user_namespace);
    reply(std::array{inside.get(), make_tap().get()});
  }
  // The filter is in place before any packet can pass.
  try {
    filter_.emplace().run(job.rules + connection_limit_ruleset(kMaxGuestConnections));
  } catch (const Error&) {
    // A kernel may lack nft_connlimit. Try again without the limit. If the error had another cause, this
    // attempt throws too.
    filter_.emplace().run(job.rules);
  }
  Links links;
  become_gateway(links);
  const Endpoint resolver{layout::kGateway, layout::kDnsPort};
  const std::array sockets{bind_udp(resolver), listen_tcp(resolver),
                           listen_tcp({layout::kGateway, layout::kProxyPort}), open_packet_log()};
  std::vector<int> fds{sockets[0].get(), sockets[1].get(), sockets[2].get(), sockets[3].get()};
  std::array<UniqueFd, 2> for_links;
  if (!job.linked.empty()) {
    for_links = {make_link_tun(links, job.linked, job.uplink != "none"),
                 listen_tcp({layout::kGateway, layout::kLinkPort})};
    fds.insert(fds.end(), {for_links[0].get(), for_links[1].get()});
  }
  if (job.uplink == "veth") {
    connect_by_veth(links, host.get(), job.link);
    open_host_router(host_filter_.emplace());
  } else if (job.uplink == "program") {
    await_uplink(links);
  }
  reply(fds);
}

}  // namespace

bool do_helper_job(int socket) {
  Job job(socket);
  try {
    job.run();
    return true;
  } catch (const std::exception&) {
    return reply_with_document(socket, []() -> Document { throw; });
  }
}

}  // namespace aenv::net
