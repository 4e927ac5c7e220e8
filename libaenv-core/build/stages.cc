#include "build/stages.h"

#include <algorithm>
#include <set>

#include "base/random.h"
#include "base/sha256.h"
#include "build/inputs.h"
#include "build/key.h"
#include "build/worker.h"

namespace aenv::build {
namespace {

using Action = guest::PlaceRequest::Action;

// The step's variables, user and folder, so that the user can repeat the step by hand in a kept VM.
store::CommandDefaults defaults_of(const Step& step, const Stage& stage) {
  const auto* run = std::get_if<RunStep>(&step.action);
  if (run == nullptr) return {.env = stage.settings.defaults.env};
  return {.env = run->request.env, .user = run->request.user, .working_dir = run->request.working_dir};
}

bool needs_scratch(const Step& step) {
  const auto* run = std::get_if<RunStep>(&step.action);
  return run != nullptr && std::ranges::any_of(run->mounts, [](const Mount& mount) {
           return mount.type == Mount::Type::kBind || mount.type == Mount::Type::kCache;
         });
}

// The image that a stage begins from, with only what its steps depend on.
store::Entry starting_image(const BuildState& state, const Sources& sources, const Stage& stage) {
  const auto* parent = std::get_if<StageIndex>(&stage.base);
  const store::Entry& base = parent != nullptr ? sources.images.at(static_cast<size_t>(*parent))
                                               : std::get<store::Entry>(stage.base);
  store::Entry image{base.id, {.disk = base.record.disk, .disk_size_bytes = base.record.disk_size_bytes}};
  if (!state.spec.machine.network.reset) image.record.network_limits = base.record.network_limits;
  // Whatever is built on the disk of a VM that was given secrets may hold them too.
  image.record.secrets_on_disk = vm::Checkpoint::of(base).secrets;
  return image;
}

// How much network access a step had. A step may succeed with limited access and yet produce less than it
// would have with full access, so each level has its own cache keys.
enum class Access { kFull, kDenied, kOffline };

struct Outcome {
  Access access = Access::kFull;
  std::string denials;
};

struct CacheHit {
  CachedStep step;
  Access access;
};

class StageRunner {
 public:
  StageRunner(BuildState& state, const Sources& sources, const Stage& stage)
      : state_(state), sources_(sources), stage_(stage), image_(starting_image(state, sources, stage)) {}

  store::Entry run() {
    if (!stage_.steps.empty()) network_ = Network::of_steps(state_, image_.record);
    for (const Step& step : stage_.steps) {
      state_.output.clear();
      try {
        add_layer(take_step(step), step.title);
      } catch (Error& error) {
        error.add_context(step.place + ": " + step.title);
        state_.observer.failed({state_.output.last_lines(), keep_failed(step), step.place});
        throw;
      }
    }
    return std::move(image_);
  }

 private:
  void add_layer(const Digest& digest, const std::string& title) {
    store::Record& record = image_.record;
    record.disk.push_back({digest, size_of(state_.store.layer_path(digest)), title});
    record.disk_size_bytes =
        std::max(record.disk_size_bytes, state_.spec.machine.disk_size_bytes.value_or(0));
  }

  Worker& worker() {
    if (worker_) return *worker_;
    seeded_caches_.clear();
    worker_.emplace(state_, image_, std::ranges::any_of(stage_.steps, needs_scratch));
    if (network_->is_expected() && !worker_->is_online()) state_.network_failed = true;
    return *worker_;
  }

  [[nodiscard]] Digest key_for(Access access, const Digest& key) const {
    if (access == Access::kDenied) return Key().add("denied", key, network_->digest()).finish();
    return access == Access::kOffline ? Key().add("offline", key).finish() : key;
  }

  std::optional<CacheHit> find_cached(const Digest& key) {
    const bool online = network_->is_expected() && !state_.network_failed;
    for (const Access access : {online ? Access::kDenied : Access::kOffline, Access::kFull}) {
      if (auto step = state_.cache.find_step(key_for(access, key))) return CacheHit{std::move(*step), access};
    }
    // A result that was built offline may be reused only if this host still cannot give guests a network.
    // Booting the worker is the only way to find that out.
    auto step = online ? state_.cache.find_step(key_for(Access::kOffline, key)) : std::nullopt;
    if (!step || worker().is_online()) return std::nullopt;
    return CacheHit{std::move(*step), Access::kOffline};
  }

  Digest take_step(const Step& step) {
    if (state_.options.deadline.passed()) fail(ErrorCode::kFailed, "the build ran out of time");
    StepInputs inputs(state_, sources_, step, image_.record, *network_);
    const std::optional<Digest> quick_key = inputs.quick_key();
    std::optional<CacheHit> hit = quick_key ? find_cached(*quick_key) : std::nullopt;
    const std::optional<Digest> key = hit ? std::nullopt : std::optional(inputs.exact_key());
    if (key) hit = find_cached(*key);
    state_.announce(step.title, hit.has_value());
    if (!hit) return run_step(step, inputs, key.value(), quick_key);
    worker_.reset();  // the worker's disk lacks the cached layer
    warn_of_denials(step, hit->step.denials);
    if (key && quick_key) state_.cache.add_key(key_for(hit->access, *key), key_for(hit->access, *quick_key));
    return hit->step.layer;
  }

  Digest run_step(const Step& step, StepInputs& inputs, const Digest& key,
                  const std::optional<Digest>& quick_key) {
    Worker& vm = worker();
    const Outcome outcome =
        std::visit([&](const auto& action) { return perform(action, inputs); }, step.action);
    warn_of_denials(step, outcome.denials);
    const Digest layer = vm.seal(step.title);
    // If the context changed during the step, the keys do not describe what was copied, so nothing is cached.
    if (!inputs.unchanged()) return layer;
    for (const std::optional<Digest>& plain : {std::optional(key), quick_key}) {
      if (!plain) continue;
      state_.cache.save(key_for(outcome.access, *plain), layer, outcome.denials);
      if (outcome.access != Access::kFull) continue;
      for (const Access lesser : {Access::kDenied, Access::kOffline})
        state_.cache.forget(key_for(lesser, *plain));
    }
    return layer;
  }

  void warn_of_denials(const Step& step, const std::string& denials) {
    if (!denials.empty())
      state_.progress.warn(fmt::format("{}: {}: it passed, but {}", step.place, step.title, denials));
  }

  Outcome perform(const CopyStep& copy, StepInputs& inputs) {
    worker_->place(copy.place, inputs.take_copied(), copy.chmod);
    return {};
  }

  Outcome perform(const FolderStep& folders, StepInputs& /*inputs*/) {
    const Action action = folders.may_be_files ? Action::kMakeVolume : Action::kMakeFolder;
    for (const std::string& path : folders.paths)
      worker_->make_folder({.destination = path, .owner = folders.owner, .action = action});
    return {};
  }

  Outcome perform(const RunStep& run, StepInputs& inputs) {
    guest::StepRequest request = run.request;
    request.env.insert(request.env.end(), run.proxy_variables.begin(), run.proxy_variables.end());
    for (size_t position = 0; position < run.mounts.size(); ++position) {
      const Mount& mount = run.mounts[position];
      const guest::StepMount place = supply(mount, inputs.bound(position));
      if (!mount.variable.empty()) request.env.push_back(mount.variable + "=" + place.source);
      if (!place.target.empty()) request.mounts.push_back(agent::encode(place));
    }
    const std::string denials = worker_->run(request);
    if (request.offline) return {};
    if (!worker_->is_online()) return {Access::kOffline, ""};
    return {denials.empty() ? Access::kFull : Access::kDenied, denials};
  }

  void mirror(const std::vector<Item>& items, const std::string& path) {
    worker_->place({.destination = path, .through_mounts = true, .action = Action::kMirror}, items);
  }

  guest::StepMount supply(const Mount& mount, const std::vector<Item>& items) {
    using Kind = guest::StepMount::Kind;
    guest::StepMount place = mount.place;
    const auto from = [&](Kind kind, std::string source) {
      place.kind = kind;
      place.source = std::move(source);
      return place;
    };
    switch (mount.type) {
      case Mount::Type::kBind:
        from(Kind::kBind, join_path(kScratchFolder, random_hex(16)));
        mirror(items, place.source);
        return place;
      case Mount::Type::kCache:
        from(Kind::kBind, join_path(kScratchFolder, sha256(mount.id).hex()));
        if (seeded_caches_.insert(mount.id).second) mirror(items, place.source);
        return place;
      case Mount::Type::kSecret:
        return from(Kind::kFile, state_.options.secrets.at(mount.id).value);
      case Mount::Type::kTmpfs:
        return from(Kind::kMemory, mount.text);
      default:
        return from(Kind::kFile, mount.text);
    }
  }

  // For --keep-failed, boots a new VM from the failed step's disk, with the step's user and variables. The
  // worker is not kept, because its memory may hold secrets.
  std::optional<vm::VmId> keep_failed(const Step& step) {
    if (!state_.options.keep_failed || !worker_) return std::nullopt;
    try {
      add_layer(worker_->seal(step.title), step.title);
    } catch (const Error& error) {
      state_.progress.warn(fmt::format("the kept VM is as it was before the step: {}", error.what()));
    }
    worker_.reset();
    image_.record.defaults = defaults_of(step, stage_);
    try {
      Worker kept(state_, image_, false);
      kept.keep();
      return kept.id();
    } catch (const Error& error) {
      state_.progress.warn(fmt::format("no VM could be kept: {}", error.what()));
      return std::nullopt;
    }
  }

  BuildState& state_;
  const Sources& sources_;
  const Stage& stage_;
  store::Entry image_;
  std::optional<Network> network_;       // set if the stage has steps
  std::optional<Worker> worker_;         // the VM for the steps; its disk always matches `image_`
  std::set<std::string> seeded_caches_;  // the IDs of the cache mounts that `worker_` has filled
};

}  // namespace

std::vector<store::Entry> run_stages(BuildState& state, const Plan& plan, Tree* context) {
  Sources sources{.context = context, .plan = plan};
  for (const Stage& stage : plan.stages) sources.images.push_back(StageRunner(state, sources, stage).run());
  return std::move(sources.images);
}

}  // namespace aenv::build
