#include "server/native/request.h"

#include "image/oci/source.h"
#include "net/reach.h"

namespace aenv::server {
namespace {

constexpr size_t kMaxRequestBytes = 4 * kMiB;
constexpr size_t kMaxWarnings = 100;

// The router's own errors have no kind, only a status.
ErrorKind kind_of(const Error& error) {
  const int status = status_of(error);
  return status == 400 ? ErrorKind::kUsage : status == 404 ? ErrorKind::kNotFound : error.kind();
}

}  // namespace

Json Call::read_object() {
  const std::string text = exchange.read_whole_body(kMaxRequestBytes);
  try {
    Json body = parse_json(text.empty() ? "{}" : text, "the request");
    if (!body.is_object()) fail(ErrorKind::kUsage, "the request is not a JSON object");
    return body;
  } catch (const Error& error) {
    refuse(400, "{}", error.what());
  }
}

vm::VmRecord Call::load_vm() {
  vm::VmRecord vm = load_own_vm(node, parameters.at(0));
  exchange.notes.sandbox = vm.id.text();
  return vm;
}

void Call::expect_upgrade(std::string_view protocol) {
  if (!exchange.head().upgrade || exchange.header("Upgrade") != protocol || !exchange.body_is_over())
    refuse(400, "this route takes only an upgrade to {}", protocol);
}

std::string Call::upgrade(std::string_view protocol) {
  exchange.add_header("Connection", "Upgrade");
  exchange.add_header("Upgrade", std::string(protocol));
  return exchange.switch_protocols();
}

void Call::warn(std::string_view message) {
  const std::lock_guard lock(mutex_);
  if (warnings_.size() < kMaxWarnings && std::ranges::count(warnings_, message) == 0)
    warnings_.emplace_back(message);
}

void Call::answer(Json (*handler)(Call&)) try {
  Json result = handler(*this);
  if (exchange.status() != 0) return;
  if (result.is_null()) result = Json::object();
  if (!warnings_.empty() && result.is_object()) result["warnings"] = warnings_;
  exchange.reply(200, result);
} catch (const NotHere&) {
  throw;
} catch (const Error& error) {
  const int status = status_of(error);
  // A gateway knows what to do about these.
  if (exchange.status() != 0 || status == 429 || (status >= 502 && status <= 504)) throw;
  if (status >= 500) exchange.notes.error = error.what();
  exchange.reply(status,
                 {{"code", status}, {"message", error.what()}, {"kind", static_cast<int>(kind_of(error))}});
}

Routes command_routes() {
  Routes routes;
  for (const Routes& part :
       {command_start_routes(), command_vm_routes(), command_record_routes(), command_build_routes()})
    routes.insert(routes.end(), part.begin(), part.end());
  return routes;
}

store::Entry load_ref(Node& node, const std::string& ref) {
  // A whole ID needs no search, so a cluster can start what it has while etcd is away.
  auto id = Digest::from_hex(ref);
  if (!id) id = node.catalog->find(ref);
  if (!id) throw store::no_such_ref(ref);
  return node.catalog->load(*id);
}

void check_source(std::string_view word) {
  if (const auto transport = image::find_transport(word)) {
    fail(ErrorKind::kUsage,
         "'{}' sources are refused on a server; use a registry, or run aenv-pull --name on the node",
         transport->prefix);
  }
}

void confine_network(const Node& node, vm::NetworkRequest& request) {
  if (request.reset) fail(ErrorKind::kUsage, "--reset-policy: only the node's operator can drop a policy");
  if (vm::mode_from(node.settings) == net::Mode::kNone) {
    if (request.mode == net::Mode::kNat)
      fail(ErrorKind::kUsage, "this node gives guests no network; its setting 'net' is none");
    if (request.mode) request.mode = net::Mode::kNone;
  }
  net::check_rules_take_effect(request.policy.allow, vm::policy_from(node.settings), {request.policy});
  if (!request.policy.empty()) request.limit = std::exchange(request.policy, {});
}

}  // namespace aenv::server
