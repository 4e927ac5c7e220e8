#include "build/stages.h"

#include <algorithm>

#include "base/random.h"
#include "base/sha256.h"
#include "build/inputs.h"
#include "build/key.h"
#include "build/worker.h"

namespace aenv::build {
namespace {

using Action = guest::PlaceRequest::Action;

// So that the user can repeat the step by hand.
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
store::Entry starting_image(const Site& site, const Sources& sources, const Stage& stage) {
  const auto* parent = std::get_if<StageIndex>(&stage.base);
  const store::Entry& base =
      parent != nullptr ? sources.images.at(static_cast<size_t>(*parent)) : std::get<store::Entry>(stage.base);
  store::Entry image{base.id, {.disk = base.record.disk, .disk_size_bytes = base.record.disk_size_bytes}};
  if (!site.spec.machine.network.reset) image.record.network_limits = base.record.network_limits;
  return image;
}

// What a step's network kept from it. A step may pass all the same, and leave less than it would have.
struct Restriction {
  bool applies = false;
  std::string denials;  // empty if it had no network at all
};

class StageRunner {
 public:
  StageRunner(Site& site, const Sources& sources, const Stage& stage)
      : site_(site), sources_(sources), stage_(stage), image_(starting_image(site, sources, stage)) {}

  store::Entry run() {
    if (!stage_.steps.empty()) network_ = Network::of_steps(site_, image_.record);
    for (const Step& step : stage_.steps) {
      site_.output.clear();
      try {
        add_layer(take_step(step), step.title);
      } catch (Error& error) {
        error.add_context(step.place + ": " + step.title);
        throw StepFailure(error, site_.output.last_lines(), keep_failed(step));
      }
    }
    return std::move(image_);
  }

 private:
  void add_layer(const Digest& digest, const std::string& title) {
    store::Record& record = image_.record;
    record.disk.push_back({digest, size_of(site_.store.layer_path(digest)), title});
    record.disk_size_bytes = std::max(record.disk_size_bytes, site_.spec.machine.disk_size_bytes.value_or(0));
  }

  // The result of a step that was restricted is stored under this key, so only the same network finds it.
  [[nodiscard]] Digest restricted(const Digest& key) const { return Key().add("restricted", key, network_->digest()).finish(); }

  std::optional<CachedStep> find_cached(const Digest& key) {
    auto cached = site_.cache.find_step(restricted(key));
    return cached ? cached : site_.cache.find_step(key);
  }

  Digest take_step(const Step& step) {
    if (site_.options.deadline.passed()) fail(ErrorKind::kFailed, "the build ran out of time");
    StepInputs inputs(site_, sources_, step, image_.record, *network_);
    const std::optional<Digest> quick_key = inputs.quick_key();
    std::optional<CachedStep> cached = quick_key ? find_cached(*quick_key) : std::nullopt;
    const std::optional<Digest> key = cached ? std::nullopt : std::optional(inputs.exact_key());
    if (key) cached = find_cached(*key);
    site_.announce(step.title, cached.has_value());
    if (!cached) return run_step(step, inputs, key.value(), quick_key);
    worker_.reset();  // its disk lacks this layer
    warn_of_denials(step, cached->denials);
    if (key && quick_key) site_.cache.add_key(cached->key, cached->key == key ? *quick_key : restricted(*quick_key));
    return cached->layer;
  }

  Digest run_step(const Step& step, StepInputs& inputs, const Digest& key, const std::optional<Digest>& quick_key) {
    if (!worker_) worker_.emplace(site_, image_, std::ranges::any_of(stage_.steps, needs_scratch));
    const Restriction restriction = std::visit([&](const auto& action) { return perform(action, inputs); }, step.action);
    warn_of_denials(step, restriction.denials);
    const Digest layer = worker_->seal(step.title);
    // The keys would not be those of what was copied.
    if (!inputs.unchanged()) return layer;
    for (const std::optional<Digest>& plain : {std::optional(key), quick_key}) {
      if (!plain) continue;
      site_.cache.save(restriction.applies ? restricted(*plain) : *plain, layer, restriction.denials);
      if (!restriction.applies) site_.cache.forget(restricted(*plain));
    }
    return layer;
  }

  void warn_of_denials(const Step& step, const std::string& denials) {
    if (!denials.empty()) site_.progress.warn(fmt::format("{}: {}: it passed, but {}", step.place, step.title, denials));
  }

  Restriction perform(const CopyStep& copy, StepInputs& inputs) {
    worker_->place(copy.place, inputs.take_copied(), copy.chmod);
    return {};
  }

  Restriction perform(const FolderStep& folders, StepInputs& /*inputs*/) {
    const Action action = folders.may_be_files ? Action::kMakeVolume : Action::kMakeFolder;
    for (const std::string& path : folders.paths)
      worker_->make_folder({.destination = path, .owner = folders.owner, .action = action});
    return {};
  }

  Restriction perform(const RunStep& run, StepInputs& inputs) {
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
    return {.applies = !denials.empty() || !worker_->is_online(), .denials = denials};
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
        worker_->place({.destination = place.source, .through_mounts = true, .action = Action::kMirror}, items);
        return place;
      case Mount::Type::kCache:
        return from(Kind::kBind, join_path(kScratchFolder, sha256(mount.id).hex()));
      case Mount::Type::kSecret:
        return from(Kind::kFile, site_.options.secrets.at(mount.id).value);
      case Mount::Type::kTmpfs:
        return from(Kind::kMemory, mount.text);
      default:
        return from(Kind::kFile, mount.text);
    }
  }

  // A new VM, which has the step's user and variables, and has never held a secret.
  std::optional<sandbox::VmId> keep_failed(const Step& step) {
    if (!site_.options.keep_failed || !worker_) return std::nullopt;
    try {
      add_layer(worker_->seal(step.title), step.title);
    } catch (const Error& error) {
      site_.progress.warn(fmt::format("the kept VM is as it was before the step: {}", error.what()));
    }
    worker_.reset();
    image_.record.defaults = defaults_of(step, stage_);
    try {
      Worker kept(site_, image_, false);
      kept.keep();
      return kept.id();
    } catch (const Error& error) {
      site_.progress.warn(fmt::format("no VM could be kept: {}", error.what()));
      return std::nullopt;
    }
  }

  Site& site_;
  const Sources& sources_;
  const Stage& stage_;
  store::Entry image_;
  std::optional<Network> network_;  // if the stage has steps
  std::optional<Worker> worker_;  // its disk is that of `image_`
};

}  // namespace

std::vector<store::Entry> run_stages(Site& site, const Plan& plan, Tree* context) {
  Sources sources{.context = context, .plan = plan};
  for (const Stage& stage : plan.stages) sources.images.push_back(StageRunner(site, sources, stage).run());
  return std::move(sources.images);
}

}  // namespace aenv::build
