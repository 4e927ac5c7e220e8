#include "base/units.h"
#include "cli/server/container_init.h"
#include "cli/server/etcd_options.h"
#include "cli/server/serving.h"
#include "membership.h"
#include "server/e2b/retention.h"
#include "server/node/router.h"

namespace {

using namespace aenv;

service::Capacity::Limits parse_limits(const cli::Args& args) {
  service::Capacity::Limits limits;
  if (const auto max = args.option("max-sandboxes")) limits.sandboxes = max->as(cli::parse_positive);
  if (const auto size = args.option("reserve-memory")) limits.reserve_bytes = size->as(parse_size);
  if (const auto size = args.option("max-guest-memory")) limits.promised_bytes = size->as(parse_size);
  return limits;
}

int run_server(const cli::Args& args) {
  http::Log log = cli::make_log();
  if (cli::print_credentials(args, cli::parse_etcd_options(args))) return 0;
  const http::ServerOptions options = cli::parse_server_options(args);
  const service::Capacity::Limits limits = parse_limits(args);
  cli::guard_container(args.store(), options.stop_timeout, log);
  cli::PublicPort public_port(args);
  server::Node node(args.store(), args.settings(), limits, log, server::parse_cluster_options(args, log));
  public_port.secure(node.store, node.cluster ? &node.cluster->secret : nullptr);
  node.domain = public_port.domain;
  node.quotas.max_connections = options.max_connections;
  // Hooks and VMMs inherit our environment, and must not see the API key.
  ::unsetenv("AENV_API_KEY");
  server::forget_old_requests(node.store);
  node.local_ownership.remove_unused_keys();

  const UniqueFd stop = cli::prepare_to_serve();
  http::Handlers handlers{
      .handle = [&](auto& exchange, const auto& malformed) { server::handle(node, exchange, malformed); },
      .other_work = [&] { return node.capacity.builds_running(); }};
  std::vector<http::Port> ports;
  std::optional<server::Membership> membership;
  if (node.cluster) {
    ports.push_back(membership.emplace(args, node, public_port.endpoint).take_port());
    handlers.before_stop = [&](Deadline deadline) { membership->leave(deadline); };
  }
  public_port.announce(log);
  ports.push_back(std::move(public_port.port));
  http::serve(handlers, ports, stop.get(), options, log);
  ::_exit(!membership || membership->await_drain() ? 0 : 1);
}

}  // namespace

int main(int argc, char** argv) {
  using namespace aenv::cli;
  const Command program{
      .name = "aenv-api",
      .summary = "Serve the E2B API over this state directory, and print its URL",
      .example =
          "aenv-pull docker://python:3.12 --name base\n"
          "aenv-api --listen 8000 &\n"
          "export E2B_API_URL=http://127.0.0.1:8000 E2B_SANDBOX_URL=http://127.0.0.1:8000\n"
          "export E2B_API_KEY=$(aenv-api --print-key)",
      .options = server_options() +
                 std::vector<Option>{{"--max-sandboxes", "N", "answer 429 when N are running"},
                                     {"--max-guest-memory", "SIZE",
                                      "or when their sizes add up to this; ten times the host's by default"},
                                     {"--reserve-memory", "SIZE",
                                      "or when the host has less available; a tenth of its own by default"}} +
                 etcd_options() + server::membership_options(),
      .run = run_server};
  return run(program, argc, argv);
}
