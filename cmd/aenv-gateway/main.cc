#include "cli/server/etcd_options.h"
#include "cli/server/serving.h"
#include "server/gateway/gateway.h"

namespace {

using namespace aenv;

int run_gateway(const cli::Args& args) {
  const auto etcd = cli::parse_etcd_options(args);
  if (cli::print_credentials(args, etcd)) return 0;
  if (!etcd) fail(ErrorCode::kUsage, "--etcd must be given; one node by itself needs only aenv-api");
  const cluster::PlacementPolicy policy =
      args.option("placement").value_or(store::Setting{"cache"}).as(cluster::parse_policy);
  const http::ServerOptions options = cli::parse_server_options(args);
  cli::PublicPort public_port(args);
  cli::check_etcd_protected(*etcd);

  const UniqueFd stop = cli::prepare_to_serve();
  http::Log log = cli::make_log();
  gateway::Gateway gateway(args.store(), *etcd, policy, log);
  public_port.secure(args.store(), &gateway.secret);
  gateway.domain = public_port.domain;
  gateway.quotas.max_connections = options.max_connections;

  const http::Handlers handlers{.handle = [&](auto& exchange, const auto& malformed) {
    gateway::handle(gateway, exchange, malformed);
  }};
  // Wait until the cluster's state has been read from etcd, so that a request sent right after our URL is
  // printed can be routed. If etcd is unavailable, start without that state.
  for (const Deadline deadline = Deadline::after(std::chrono::seconds(5));
       !gateway.view.is_filled() && !deadline.passed();)
    std::this_thread::sleep_for(Milliseconds(2));
  public_port.announce(log);
  std::vector<http::Port> ports;
  ports.push_back(std::move(public_port.port));
  http::serve(handlers, ports, stop.get(), options, log);
  ::_exit(0);
}

}  // namespace

int main(int argc, char** argv) {
  using namespace aenv::cli;
  const Command program{.name = "aenv-gateway",
                        .summary = "Serve the E2B API for all the nodes of a cluster, and print its URL",
                        .example =
                            "aenv-api --listen 8001 --etcd http://127.0.0.1:2379 --repository dir:shared &\n"
                            "aenv-gateway --listen 8000 --etcd http://127.0.0.1:2379 &\n"
                            "export E2B_API_URL=http://127.0.0.1:8000 E2B_SANDBOX_URL=http://127.0.0.1:8000\n"
                            "export E2B_API_KEY=$(aenv-gateway --etcd http://127.0.0.1:2379 --print-key)",
                        .options = server_options() + etcd_options() +
                                   std::vector<Option>{{"--placement",
                                                        "POLICY",
                                                        "cache, round-robin or random; the first by default",
                                                        {.words = {"cache", "round-robin", "random"}}}},
                        .run = run_gateway};
  return run(program, argc, argv);
}
