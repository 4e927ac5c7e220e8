#include "service/client_rules.h"

#include "image/oci/source.h"
#include "net/reach.h"
#include "service/hidden.h"

namespace aenv::service {

void check_source_for_client(std::string_view word) {
  if (const auto transport = image::find_transport(word)) {
    fail(ErrorCode::kUsage,
         "'{}' sources are refused on a server; use a registry, or run aenv-pull --name on the node",
         transport->prefix);
  }
}

void confine_network(const store::Settings& settings, vm::NetworkRequest& request) {
  if (request.reset) fail(ErrorCode::kUsage, "--reset-policy: only the node's operator can drop a policy");
  if (vm::mode_from(settings) == net::Mode::kNone) {
    if (request.mode == net::Mode::kNat)
      fail(ErrorCode::kUsage, "this node gives guests no network; its setting 'net' is none");
    if (request.mode) request.mode = net::Mode::kNone;
  }
  net::check_rules_take_effect(request.policy.allow, vm::policy_from(settings), {request.policy});
  if (!request.policy.empty()) request.limit = std::exchange(request.policy, {});
}

vm::VmSpec confine_spec(const store::Settings& settings, vm::VmSpec spec) {
  spec = vm::checked(std::move(spec));
  if (spec.labels.contains(kHiddenLabel))
    fail(ErrorCode::kUsage, "the label {} is the server's own", kHiddenLabel);
  if (spec.labels.contains("")) fail(ErrorCode::kUsage, "a label's key cannot be empty");
  store::check_label_size(spec.labels);
  confine_network(settings, spec.network);
  return spec;
}

Path volume_access_lock_file(const store::Store& store, const store::Volume& volume) {
  return store.run() / ("api-volume-" + volume.id);
}

FileLock lock_volume_access(const store::Store& store, const store::Volume& volume) {
  return FileLock::acquire(volume_access_lock_file(store, volume), LockMode::kExclusive,
                           Deadline::after(std::chrono::minutes(1)));
}

}  // namespace aenv::service
