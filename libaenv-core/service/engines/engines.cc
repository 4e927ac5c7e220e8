#include "service/engines/engines.h"

#include "base/stoppable_sleep.h"
#include "build/bases.h"
#include "build/build_state.h"
#include "build/outline.h"
#include "build/plan.h"
#include "image/repo/guard.h"
#include "service/client_rules.h"
#include "storage/store/versions.h"

namespace aenv::service {
namespace {

constexpr Milliseconds kPermitPollInterval{100};

// When it pulls for a client, the host connects only to addresses that its guests could reach, and to the
// registries that the operator has listed.
repo::NetworkOptions network_options_of(const LocalService& service, const std::optional<Path>& ca_file) {
  const store::Settings& settings = service.settings();
  repo::NetworkOptions network = repo::NetworkOptions::load(settings);
  if (service.is_for_clients()) {
    const bool has_network =
        vm::mode_from(settings) != net::Mode::kNone && vm::uplink_from(settings) != net::Uplink::kNone;
    network.guard = std::make_shared<const repo::ConnectionGuard>(
        has_network ? vm::policy_from(settings) : net::Policy::parse({}, {"all"}));
  } else if (ca_file) {
    network.ca_file = *ca_file;
  }
  return network;
}

struct BuildPermit {
  // Keeps two builds of one name from moving the name in the wrong order. Commands and servers lock the same
  // file.
  std::optional<FileLock> name_lock;
  Admission::Ticket ticket;
};

// Waits for both the name's lock and a ticket. It never holds one while it waits for the other, which would
// hold up builds that could run.
BuildPermit await_permit(LocalService& service, const std::string& name, const build::Options& options,
                         Progress& progress) {
  for (bool is_first_try = true;; is_first_try = false) {
    auto lock = name.empty() ? std::nullopt
                             : FileLock::try_acquire(build::name_lock_path(service.store(), name),
                                                     LockMode::kExclusive);
    const bool is_name_free = lock || name.empty();
    if (auto ticket = is_name_free ? service.admission().try_admit_build() : std::nullopt)
      return {std::move(lock), std::move(*ticket)};
    lock.reset();
    if (options.deadline.passed())
      fail(ErrorCode::kRetry, "another build{} is still running", is_name_free ? "" : " of '" + name + "'");
    if (is_first_try)
      progress.begin(is_name_free ? "waiting for another build" : "waiting for another build of " + name, 0,
                     Progress::Unit::kItems);
    if (!sleep_until(Clock::now() + kPermitPollInterval, options.stop))
      fail(ErrorCode::kFailed, "the build was cancelled");
  }
}

// A client's FROM may name a record that only the cluster's catalog has. This brings such a record into this
// host's store and returns its ID. A word that the catalog lacks is returned unchanged.
std::string base_for_client(LocalService& service, const build::BuildState& state, const std::string& word) {
  check_source_for_client(word);
  const std::string bare(build::without_default_tag(word));
  if (word == "scratch" || bare == state.spec.name || bare == state.options.image_name) return word;
  Catalog& catalog = service.catalog();
  auto id = catalog.find_name(word);
  if (!id) id = catalog.find_name(bare);
  if (!id && build::is_record_id(word)) id = catalog.find(word);
  return id ? catalog.load(*id).id.hex() : word;
}

// Points the name at the new version, unless a rollback has moved the name away from that very version.
// Returns whether the name moved.
bool move_name(LocalService& service, const build::Spec& spec, const store::RecordId& id,
               Progress& progress) {
  Catalog& catalog = service.catalog();
  const std::string undone = store::undone_name(spec.name);
  if (catalog.find_name(undone) != id || catalog.find_name(spec.name).value_or(id) == id)
    return catalog.publish_version(spec.name, id, spec.kept_versions);
  const std::string remedy = fmt::format("; `aenv-store tag {} {}` moves it", undone, spec.name);
  progress.warn(fmt::format("this is the version that was rolled back, so '{}' stays as it is{}", spec.name,
                            service.is_for_clients() ? "" : remedy));
  return false;
}

// Runs the build, and calls `finish` while the build's workspace still protects the result from garbage
// collection.
build::Result carry_out_build(LocalService& service, build::Spec spec, build::Options options,
                              build::Tree& context, build::Observer& observer, Progress& progress,
                              const std::function<void(build::Result&)>& finish) {
  options.pulling.network = network_options_of(service, options.ca_file);
  options.for_client = service.is_for_clients();
  if (service.is_for_clients()) {
    spec.machine = confine_spec(service.settings(), std::move(spec.machine));
    for (vm::DriveRequest& drive : spec.machine.drives)
      drive.source = service.catalog().load(drive.source.id);
    if (spec.step_network) {
      vm::check(*spec.step_network);
      confine_network(service.settings(), *spec.step_network);
    }
  }
  build::BuildState state(service.store(), service.settings(), spec, options, observer, progress);
  context.root();  // throws unless the context is a folder, even if no step reads it
  const build::Plan plan =
      build::plan_build(state, &context, [&](const std::string& word, const std::string& platform) {
        return build::find_base(
            state, service.is_for_clients() ? base_for_client(service, state, word) : word, platform);
      });
  // The build may have inherited a larger machine from its base than it was admitted for.
  if (plan.shape.memory_bytes != spec.machine.shape.memory_bytes) check_room_for_build(service, plan.shape);
  observer.planned(plan);
  build::Result result = build::run_plan(state, plan, &context);
  finish(result);
  return result;
}

}  // namespace

store::RecordId pull_image(LocalService& service, store::Workspace& workspace, const PullRequest& request,
                           Progress& progress) {
  image::PullOptions options{.eager = request.eager,
                             .plain_http = request.plain_http && !service.is_for_clients(),
                             .network = network_options_of(service, request.ca_file)};
  if (request.platform)
    options.platform = with_context("--platform", [&] { return repo::Platform::parse(*request.platform); });
  if (request.disk_size)
    options.disk_size_bytes =
        with_context("--size", [&] { return image::parse_disk_size(*request.disk_size); });
  return image::pull(workspace, request.source, options, progress);
}

void check_room_for_build(LocalService& service, const vm::Shape& shape) {
  service.admission().check_disk_room(1);
  service.admission().admit(1, service.size_of_machine(shape, {}).memory_bytes);
}

build::Result run_admitted_build(LocalService& service, const build::Spec& spec,
                                 const build::Options& options, build::Tree& context,
                                 build::Observer& observer, Progress& progress) {
  return carry_out_build(service, spec, options, context, observer, progress, [](build::Result&) {});
}

build::Result build_template(LocalService& service, const build::Spec& spec, const build::Options& options,
                             build::Tree& context, build::Observer& observer, Progress& progress) {
  build::check_names(spec, options);
  const BuildPermit permit = await_permit(service, spec.name, options, progress);
  check_room_for_build(service, spec.machine.shape);
  return carry_out_build(service, spec, options, context, observer, progress, [&](build::Result& result) {
    // In a cluster, publishing uploads the records, which may fail. Both are therefore published before any
    // name moves.
    progress.begin("publishing", 0, Progress::Unit::kItems);
    service.catalog().publish(result.image, {});
    service.catalog().publish(result.id, {});
    if (!spec.name.empty()) result.name_moved = move_name(service, spec, result.id, progress);
    if (!options.image_name.empty()) service.catalog().publish(result.image, {options.image_name});
  });
}

}  // namespace aenv::service
