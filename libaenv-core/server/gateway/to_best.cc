#include "server/e2b/volumes.h"
#include "base/random.h"
#include "server/gateway/forward.h"
#include "server/gateway/members.h"
#include "server/gateway/routing.h"

namespace aenv::gateway {
namespace {

// A client's own choice of node.
constexpr const char* kNodeHeader = "Aenv-Node";

std::vector<std::string> volumes_in(const http::JsonFields& fields) {
  std::vector<std::string> names;
  for (const server::VolumeMount& mount : server::parse_volume_mounts(fields)) names.push_back(mount.name);
  return names;
}

cluster::Members candidates(Gateway& gateway, const Exchange& exchange,
                            const std::vector<std::string>& volumes, const cluster::Requirements& demand) {
  const auto members = some_members(gateway);
  std::shared_ptr<const cluster::Member> only;
  if (const auto word = exchange.header(kNodeHeader)) only = named_member(*members, *word);
  for (const std::string& volume : volumes) {
    const auto holder = node_of_volume(gateway, volume);
    if (only && only->name != holder->name) {
      http::refuse(409,
                   "the volume '{}' is on node {}, not {}; make volumes that go together with one {} header",
                   volume, holder->name.text(), only->name.text(), kNodeHeader);
    }
    only = holder;
  }
  if (only) return {only};

  cluster::Members ranked =
      gateway.metrics.stage("place", [&] { return gateway.placement.rank(*members, demand); });
  if (!ranked.empty()) return ranked;
  if (demand.machine &&
      std::ranges::none_of(*members, [&](const auto& member) { return member->can_run(*demand.machine); })) {
    http::refuse(
        409, "no node can restore it: it needs {} {} on {}, and a processor like the one that it was made on",
        demand.machine->vmm, demand.machine->vmm_version, demand.machine->accel);
  }
  http::refuse(503, "every node that can run it is draining");
}

// Of two refusals, the client gets the one that says more about what to do next.
int worth_of(int status) { return status == 429 ? 2 : status == 404 ? 1 : 0; }

}  // namespace

void start_sandbox(Gateway& gateway, Exchange& exchange, const Parameters& /*parameters*/) {
  Forward forward(gateway, exchange, Forward::Body::kJson);
  const http::JsonFields fields = forward.fields();
  const auto known =
      gateway.view.demand_of(fields.text("templateID").value_or(fields.text("image").value_or("")));
  cluster::Requirements demand = known.value_or(cluster::Requirements());
  // A cold boot runs anywhere.
  if (fields.has("image") || fields.flag("cold").value_or(false)) demand.machine.reset();
  if (const auto size = fields.number("memoryMB", 0, UINT32_MAX)) demand.memory_bytes = *size * kMiB;

  const bool is_our_key = !exchange.header("Idempotency-Key");
  if (is_our_key) forward.set_header("Idempotency-Key", random_hex(32));
  uint64_t count = 0;
  std::optional<http::Response> refusal;
  std::string failure;
  for (const auto& member : candidates(gateway, exchange, volumes_in(fields), demand)) {
    if (is_our_key) forward.set_header(cluster::kAttemptHeader, std::to_string(++count));
    std::optional<http::Response> response;
    {
      cluster::Placement::Attempt attempt(gateway.placement, member->name, demand.memory_bytes);
      try {
        forward.ask(*member);
        response = forward.keep_answer();
      } catch (const http::HttpError& error) {
        failure = error.what();
        gateway.log.warn(failure);
      }
      if (response && response->ok()) attempt.succeed();
      if (!response || response->head.status >= 500) attempt.blame_node();
    }
    if (!response) continue;
    const int status = response->head.status;
    // A template that the cluster has not heard of may yet be on some node.
    if (status < 500 && status != 429 && (status != 404 || known)) return deliver(exchange, *response);
    if (!refusal || worth_of(status) > worth_of(refusal->head.status)) refusal = std::move(response);
  }
  if (!refusal) http::refuse(503, "no node answers: {}", failure);
  deliver(exchange, *refusal);
}

void create_volume(Gateway& gateway, Exchange& exchange, const Parameters& /*parameters*/) {
  Forward forward(gateway, exchange, Forward::Body::kJson);
  std::vector<std::string> sources;
  if (const auto source = forward.fields().text("fromVolume")) sources.push_back(*source);
  std::string failure;
  for (const auto& member : candidates(gateway, exchange, sources, {})) {
    try {
      forward.ask(*member);
      return forward.deliver();
    } catch (const http::Unreachable& error) {
      failure = error.what();
    }
  }
  http::refuse(503, "no node answers: {}", failure);
}

}  // namespace aenv::gateway
