#include "base/random.h"
#include "server/e2b/volumes.h"
#include "server/gateway/forward.h"
#include "server/gateway/members.h"
#include "server/gateway/routing.h"
#include "service/wire.h"

namespace aenv::gateway {
namespace {

// With this header, a client chooses the node itself.
constexpr const char* kNodeHeader = "Aenv-Node";

cluster::Members candidates(Gateway& gateway, const Exchange& exchange,
                            const std::vector<std::string>& volumes, const std::vector<vm::Link>& links,
                            const cluster::Requirements& needs) {
  const auto members = some_members(gateway);
  std::shared_ptr<const cluster::Member> only;
  if (const auto word = exchange.header(kNodeHeader)) only = named_member(*members, *word);
  for (const std::string& volume : volumes) {
    const auto holder = node_of_volume(gateway, volume);
    if (only && only->name != holder->name) {
      fail(ErrorCode::kConflict,
           "the volume '{}' is on node {}, not {}; make volumes that go together with one {} header", volume,
           holder->name.text(), only->name.text(), kNodeHeader);
    }
    only = holder;
  }
  for (const vm::Link& link : links) {
    const auto holder = node_of_vm(gateway, link.vm);
    if (only && only->name != holder->name) {
      fail(ErrorCode::kConflict, "link {}: its VM is on node {}, not {}; a link works only within one node",
           link.name, holder->name.text(), only->name.text());
    }
    only = holder;
  }
  if (only) return {only};

  cluster::Members ranked =
      gateway.metrics.stage("place", [&] { return gateway.placement.rank(*members, needs); });
  if (!ranked.empty()) return ranked;
  if (needs.machine &&
      std::ranges::none_of(*members, [&](const auto& member) { return member->can_run(*needs.machine); })) {
    fail(ErrorCode::kConflict,
         "no node can restore it: it needs {} {} on {}, and a processor like the one that it was made on",
         needs.machine->vmm, needs.machine->vmm_version, needs.machine->accel);
  }
  fail(ErrorCode::kUnavailable, "every node that can run it is draining");
}

// Ranks the nodes' refusals. If every node refuses, the client gets the highest-ranked refusal, which says
// most about what to do next.
int priority_of(int status) { return status == 429 ? 2 : status == 404 ? 1 : 0; }

// What a start's body says about where it can run.
struct StartHints {
  std::string source;
  bool is_cold = false;
  std::optional<uint64_t> memory_bytes;
  std::vector<std::string> volumes;
  std::vector<vm::Link> links;
};

void start_on_best(Gateway& gateway, Exchange& exchange, Forward& forward, const StartHints& hints) {
  const auto known = gateway.view.requirements_of(hints.source);
  cluster::Requirements needs = known.value_or(cluster::Requirements());
  // A cold boot restores no snapshot, so it needs no particular VMM or processor.
  if (hints.is_cold) needs.machine.reset();
  needs.memory_bytes = hints.memory_bytes.value_or(needs.memory_bytes);

  const bool is_our_key = !exchange.header("Idempotency-Key");
  if (is_our_key) forward.set_header("Idempotency-Key", random_hex(32));
  uint64_t count = 0;
  std::optional<http::Response> refusal;
  std::string failure;
  for (const auto& member : candidates(gateway, exchange, hints.volumes, hints.links, needs)) {
    if (is_our_key) forward.set_header(cluster::kAttemptHeader, std::to_string(++count));
    std::optional<http::Response> response;
    {
      cluster::Placement::Attempt attempt(gateway.placement, member->name, needs.memory_bytes);
      try {
        forward.ask(*member);
        response = forward.keep_answer();
      } catch (const Error& error) {
        if (!http::is_server_failure(error)) throw;
        failure = error.what();
        gateway.log.warn(failure);
      }
      if (response && response->ok()) attempt.succeed();
      if (!response || response->head.status >= 500) attempt.blame_node();
    }
    if (!response) continue;
    const int status = response->head.status;
    // A template that is not in the cluster's catalog may still exist on some node, so a 404 for it moves on
    // to the next node.
    if (status < 500 && status != 429 && (status != 404 || known)) return deliver(exchange, *response);
    if (!refusal || priority_of(status) > priority_of(refusal->head.status)) refusal = std::move(response);
  }
  if (!refusal) fail(ErrorCode::kUnavailable, "no node answers: {}", failure);
  deliver(exchange, *refusal);
}

}  // namespace

void start_sandbox(Gateway& gateway, Exchange& exchange) {
  Forward forward(gateway, exchange, Forward::Body::kJson);
  const http::JsonFields fields = forward.fields();
  StartHints hints{.source = fields.text("templateID").value_or(fields.text("image").value_or("")),
                   .is_cold = fields.has("image")};
  if (const auto size = fields.number("memoryMB", 0, UINT32_MAX)) hints.memory_bytes = *size * kMiB;
  for (const server::VolumeMount& mount : server::parse_volume_mounts(fields))
    hints.volumes.push_back(mount.name);
  start_on_best(gateway, exchange, forward, hints);
}

void start_vm(Gateway& gateway, Exchange& exchange) {
  Forward forward(gateway, exchange, Forward::Body::kJson);
  const auto body = service::parse_request_body<service::StartBody>(forward.body());
  StartHints hints{body.source, body.spec.cold, body.spec.shape.memory_bytes, {}, body.spec.links};
  for (const vm::MountRequest& volume : body.spec.volumes) hints.volumes.push_back(volume.source);
  start_on_best(gateway, exchange, forward, hints);
}

void create_volume(Gateway& gateway, Exchange& exchange) {
  Forward forward(gateway, exchange, Forward::Body::kJson);
  std::vector<std::string> sources;
  if (const auto source = forward.fields().text("fromVolume")) sources.push_back(*source);
  std::string failure;
  for (const auto& member : candidates(gateway, exchange, sources, {}, {})) {
    try {
      forward.ask(*member);
      return forward.deliver();
    } catch (const Error& error) {
      if (!http::was_not_sent(error)) throw;
      failure = error.what();
    }
  }
  fail(ErrorCode::kUnavailable, "no node answers: {}", failure);
}

}  // namespace aenv::gateway
