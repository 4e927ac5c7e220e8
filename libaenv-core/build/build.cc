#include "build/build.h"

#include "build/bases.h"
#include "build/context.h"
#include "build/outline.h"
#include "storage/store/versions.h"

namespace aenv::build {
namespace {

std::optional<FileLock> wait_for_turn(const Site& site) {
  if (site.spec.name.empty()) return std::nullopt;
  site.progress.begin("waiting for another build of " + site.spec.name, 0, Progress::Unit::kItems);
  try {
    return FileLock::acquire(turn_file(site.store, site.spec.name), LockMode::kExclusive,
                             site.options.deadline);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kRetry) throw;
    fail(ErrorKind::kRetry, "another build of '{}' is still running", site.spec.name);
  }
}

// A version that someone took out of service does not come back by itself.
bool move_name(const Site& site, const store::RecordId& id) {
  const std::string& name = site.spec.name;
  const std::string undone = store::undone_name(name);
  if (store::find_name(site.store, undone) != id || store::find_name(site.store, name).value_or(id) == id)
    return store::publish_version(site.store, name, id, site.spec.kept_versions);
  site.progress.warn(fmt::format(
      "this is the version that was rolled back, so '{0}' stays as it is; `aenv-store tag {1} {0}` moves it",
      name, undone));
  return false;
}

}  // namespace

Result build(const store::Store& store, const store::Settings& settings, const Spec& spec,
             const Options& options, Observer& observer, Progress& progress) {
  check_names(spec, options);
  Site site(store, settings, spec, options, observer, progress);
  const auto turn = wait_for_turn(site);
  const auto context = options.context
                           ? open_build_context(*options.context, spec.dockerfile, store.root(), progress)
                           : nullptr;
  if (context) context->root();  // it must be a folder, even if no step reads it
  const Plan plan = plan_build(
      site, context.get(),
      [&](const std::string& word, const std::string& platform) { return find_base(site, word, platform); });

  Result result = carry_out(site, plan, context.get());
  if (!spec.name.empty()) result.name_moved = move_name(site, result.id);
  if (!options.image_name.empty()) store::set_name(store, options.image_name, result.image);
  return result;
}

}  // namespace aenv::build
