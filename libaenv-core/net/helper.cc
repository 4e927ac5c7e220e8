#include "net/helper.h"

#include <net/if.h>

#include <thread>

#include "base/json.h"
#include "base/rpc.h"
#include "base/socket.h"
#include "net/layout.h"
#include "net/ruleset.h"

namespace aenv::net {
namespace {

constexpr std::string_view kPeer = "aenv-net-helper";
constexpr std::chrono::seconds kTimeout{120};

}  // namespace

void serialize(Codec& codec, HelperJob& job) {
  codec.required("do", job.action);
  const bool opens = job.action == HelperJob::kOpen;
  if (opens || job.action == HelperJob::kFilter) codec.required("rules", job.rules);
  if (opens || job.action == HelperJob::kReconnect)
    codec.required("in_user_namespace", job.in_user_namespace);
  if (opens) codec.required("uplink", job.uplink);
  if (opens) codec.optional("link", job.link);
  if (opens) codec.optional("linked", job.linked);
  if (job.action == HelperJob::kClose) codec.required("links", job.links);
}

Helper::Helper(const HelperJob& job, int network_namespace) {
  auto [ours, theirs] = make_socket_pair();
  static_assert(kHelperSocketFd == 3);
  process_.emplace(
      SpawnOptions{.program = companion(kPeer), .fds = {-1, -1, -1, theirs.get()}, .die_with_parent = true});
  theirs.reset();
  socket_ = std::move(ours);
  send_message(socket_.get(), Document::of(job).json(), kPeer, Deadline::after(kTimeout),
               std::span(&network_namespace, network_namespace >= 0 ? 1 : 0));
}

std::vector<UniqueFd> Helper::await() {
  std::vector<UniqueFd> fds;
  receive_reply(socket_.get(), kPeer, Deadline::after(kTimeout), &fds);
  return fds;
}

void Helper::dismiss() {
  std::thread([process = std::move(*process_)]() mutable { process.wait(); }).detach();
}

void run_helper(const HelperJob& job, int network_namespace) {
  Helper helper(job, network_namespace);
  helper.await();
  helper.dismiss();
}

void try_namespace() {
  Helper helper(
      HelperJob{.action = HelperJob::kOpen,
                .rules = namespace_ruleset(PolicyEvaluator(Policy::parse({"example.com", "host"}, {})), {}),
                .uplink = "none"});
  const std::vector<UniqueFd> namespace_and_tap = helper.await();
  helper.await();
}

std::string veth_name(std::string_view vm_id) {
  return fmt::format("{}{}", layout::kVethPrefix, vm_id).substr(0, IFNAMSIZ - 1);
}

void remove_veths(const std::vector<std::string>& names) {
  run_helper({.action = HelperJob::kClose, .links = names});
}

}  // namespace aenv::net
