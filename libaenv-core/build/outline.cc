#include "build/outline.h"

#include "base/text.h"
#include "base/units.h"
#include "build/inheritance.h"
#include "build/network.h"
#include "build/service.h"
#include "build/stages.h"
#include "storage/store/versions.h"

namespace aenv::build {
namespace {

store::Entry publish_image(BuildState& state, store::Record record, const ImageSettings& settings) {
  record.defaults = settings.defaults;
  record.oci_config = settings.to_oci_config();
  record.origin = {.created = timestamp_now(), .source = "aenv-build"};
  // The network rules arrive in `policy` from the operator, and in `limit` from a client. The image records
  // both as limits.
  const vm::NetworkRequest& network = state.spec.machine.network;
  vm::Checkpoint limited{.network_limits = record.network_limits};
  vm::add_limit(limited, network.policy);
  if (network.limit) vm::add_limit(limited, *network.limit);
  record.network_limits = limited.network_limits;
  return {state.workspace.publish_record(record), record};
}

}  // namespace

void check_names(const Spec& spec, const Options& options) {
  if (!spec.name.empty()) store::check_versioned_name(spec.name);
  if (!options.image_name.empty()) store::check_name(options.image_name);
  if (options.snapshot && !spec.name.empty() && spec.name == options.image_name)
    fail(ErrorCode::kUsage, "the image and the snapshot cannot both be named '{}'", spec.name);
}

Path name_lock_path(const store::Store& store, const std::string& name) {
  return store.run() / ("build-" + store::name_to_file_name(name));
}

Plan plan_build(BuildState& state, Tree* context, const decltype(PlanInput::find_base)& find_base) {
  with_context("--secret", [&] { check_limit(state.options.secrets.size(), kMaxSecrets, "secrets"); });
  std::map<std::pair<std::string, std::string>, store::Entry> bases;
  const auto find_once = [&](const std::string& image, const std::string& platform) {
    const auto known = bases.find({image, platform});
    return known != bases.end() ? known->second : bases[{image, platform}] = find_base(image, platform);
  };
  Plan plan =
      make_plan(state.spec.recipe,
                {.arguments = state.options.arguments,
                 .target = state.options.target,
                 .context = context,
                 .has_secret = [&](const std::string& id) { return state.options.secrets.contains(id); },
                 .find_base = find_once,
                 .on_failure = [&](const std::string& place) { state.observer.failed({.place = place}); }});
  plan_template(state.spec, plan, state.options.snapshot);
  state.shape = plan.shape;
  if (!plan.unused_arguments.empty())
    state.progress.warn("no ARG declares " + join(plan.unused_arguments, ", "));
  state.total_steps = state.options.snapshot ? 1 : 0;
  for (const Stage& stage : plan.stages) state.total_steps += stage.steps.size();
  return plan;
}

Result run_plan(BuildState& state, const Plan& plan, Tree* context) {
  const ImageSettings& settings = plan.stages.back().settings;

  // Check the snapshot's network request now, so that a request that cannot be satisfied fails before any
  // step runs.
  if (state.options.snapshot) std::ignore = Network(state, state.spec.machine.network, {});

  const std::vector<store::Entry> stages = run_stages(state, plan, context);
  const store::Entry image = publish_image(state, stages.back().record, settings);
  const store::RecordId id = state.options.snapshot ? make_snapshot(state, image, plan) : image.id;

  std::set<Digest> layers;
  for (const store::Entry& stage : stages) {
    for (const store::LayerRef& layer : stage.record.disk) layers.insert(layer.digest);
  }
  state.cache.attach(id, layers);
  return {.id = id, .image = image.id, .steps = state.reports};
}

}  // namespace aenv::build
