#include "build/plan.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "build/arguments.h"
#include "build/metadata.h"
#include "build/scope.h"
#include "image/oci/image_config.h"
#include "vmm/host/machine_check.h"

namespace aenv::build {
namespace {

// A stage being planned, with the state that a later stage inherits if it begins from this one.
struct Draft {
  Stage stage;
  Variables variables;  // from both ARG and ENV; the later instruction wins
  size_t layers = 0;
  bool sets_cmd = false;
  std::vector<std::string> volumes;  // the absolute paths that the recipe's VOLUMEs declare
  const Instruction* last_volume = nullptr;
};

// A stage as the recipe has it: a FROM and the instructions up to the next FROM.
struct WrittenStage {
  std::span<const Instruction> instructions;
  std::string name;  // in lower case

  bool begun = false;
  size_t next_instruction = 0;
  Draft draft;
  std::optional<StageIndex> planned;
};

// Stages are planned from a stack rather than by recursion. If an instruction names a stage that is not
// planned yet, the instruction has no effect for now. That stage is pushed on the stack, and the instruction
// is retried once the stage is planned.
class Planner {
 public:
  Planner(const Recipe& recipe, const PlanInput& input)
      : recipe_(recipe), input_(input), proxy_variables_(proxy_variables(input.arguments)) {}

  Plan run() {
    with_context("--build-arg", [&] { check_limit(input_.arguments.size(), kMaxVariables, "variables"); });
    for (const Instruction& instruction : recipe_.instructions)
      at_place(instruction.place, [&] { outline(instruction); });
    if (written_.empty()) fail(ErrorCode::kDamaged, "there is no FROM");
    declare_globals();
    plan_stages(find_target());
    make_volumes(drafts_.back());

    Plan plan{.work = budget_.spent()};
    for (Draft& draft : drafts_) plan.stages.push_back(std::move(draft.stage));
    for (const auto& [name, value] : input_.arguments) {
      if (!declared_.contains(name) && !globals_.contains(name) && !is_proxy_variable(name))
        plan.unused_arguments.push_back(name);
    }
    return plan;
  }

 private:
  void at_place(const std::string& place, const std::function<void()>& work) const try {
    work();
  } catch (Error& error) {
    error.add_context(place);
    if (input_.on_failure) input_.on_failure(place);
    throw;
  }

  // --- Reading all stages, whether or not the target needs them

  void outline(const Instruction& instruction) {
    check_limit(static_cast<size_t>(&instruction - recipe_.instructions.data()) + 1, kMaxInstructions,
                "instructions");
    instruction.check();
    if (instruction.keyword == Keyword::kFrom) {
      check_limit(written_.size() + 1, kMaxStages, "stages");
      const std::string name = read_stage_name(instruction);
      if (!name.empty()) positions_[name].push_back(written_.size());
      written_.push_back({.instructions = {&instruction, 1}, .name = name});
    } else if (!written_.empty()) {
      auto& instructions = written_.back().instructions;
      instructions = {instructions.data(), instructions.size() + 1};
      if (instruction.keyword != Keyword::kArg) return;
      for (const std::string& word : split_words(instruction.arguments, recipe_.escape)) {
        std::string name = word.substr(0, word.find('='));
        if (input_.arguments.contains(name)) declared_.insert(std::move(name));
      }
    } else if (instruction.keyword != Keyword::kArg) {
      fail(ErrorCode::kDamaged, "only ARG may come before the first FROM");
    }
  }

  [[nodiscard]] std::string read_stage_name(const Instruction& from) const {
    const std::vector<std::string> words = split_words(from.arguments, recipe_.escape);
    if (words.size() == 1) return {};
    if (words.size() != 3 || to_lower(words[1]) != "as")
      fail(ErrorCode::kDamaged, "write FROM IMAGE [AS NAME]");
    if (parse_unsigned(words[2])) fail(ErrorCode::kDamaged, "a stage cannot be named by a number");
    return to_lower(words[2]);
  }

  Scope global_scope(const Instruction& instruction) {
    static const ImageSettings kNone;
    return {instruction, recipe_.escape, globals_, kNone, budget_};
  }

  void declare_globals() {
    globals_ =
        predefined_arguments(input_.arguments, input_.target.empty() ? written_.back().name : input_.target);
    for (const Instruction& instruction : recipe_.instructions) {
      if (instruction.keyword == Keyword::kFrom) return;
      at_place(instruction.place,
               [&] { declare_arguments(global_scope(instruction), input_.arguments, globals_, globals_); });
    }
  }

  // Returns the position of the last stage with this name that comes before the position `end`.
  [[nodiscard]] std::optional<size_t> find_named(std::string_view name, size_t end) const {
    const auto found = positions_.find(to_lower(name));
    if (found == positions_.end()) return std::nullopt;
    const auto after = std::ranges::lower_bound(found->second, end);
    return after == found->second.begin() ? std::nullopt : std::optional(*(after - 1));
  }

  [[nodiscard]] size_t find_target() const {
    if (input_.target.empty()) return written_.size() - 1;
    const auto target = find_named(input_.target, written_.size());
    if (!target) fail(ErrorCode::kUsage, "--target: there is no stage '{}'", input_.target);
    return *target;
  }

  // --- The order of stages

  [[nodiscard]] std::string label_of(size_t position) const {
    const std::string& name = written_[position].name;
    return "stage " + (name.empty() ? std::to_string(position) : name);
  }

  void plan_stages(size_t target) {
    for (std::vector<size_t> stack{target}; !stack.empty();) {
      const size_t position = stack.back();
      WrittenStage& written = written_[position];
      written.begun = true;
      if (written.planned) {
        stack.pop_back();
      } else if (written.next_instruction == written.instructions.size()) {
        written.draft.stage.label = label_of(position);
        written.planned = add(std::move(written.draft));
      } else {
        const Instruction& instruction = written.instructions[written.next_instruction];
        at_place(instruction.place, [&] {
          instruction.keyword == Keyword::kFrom ? begin_stage(position) : apply(instruction, written.draft);
        });
        if (awaited_.empty()) ++written.next_instruction;
        stack.insert(stack.end(), awaited_.rbegin(), awaited_.rend());
        awaited_.clear();
      }
    }
  }

  // Returns the index of the stage at `position` if it is already planned. Otherwise it adds the stage to
  // `awaited_`, and returns nullopt.
  std::optional<StageIndex> require(size_t position) {
    const WrittenStage& written = written_[position];
    if (written.begun && !written.planned)
      fail(ErrorCode::kDamaged, "{} depends on itself", label_of(position));
    if (!written.planned) awaited_.push_back(position);
    return written.planned;
  }

  StageIndex add(Draft draft) {
    drafts_.push_back(std::move(draft));
    return StageIndex{drafts_.size() - 1};
  }

  StageIndex find_stage(const std::string& word) {
    std::optional<size_t> position = find_named(word, written_.size());
    if (!position) position = parse_unsigned(word);
    if (position >= written_.size()) fail(ErrorCode::kDamaged, "there is no stage {}; the first is 0", word);
    if (position) return require(*position).value_or(StageIndex());
    if (const auto known = images_.find(word); known != images_.end()) return known->second;
    check_limit(written_.size() + images_.size() + 1, kMaxStages, "stages");
    return images_[word] = add(draft_from_image(word, ""));
  }

  // --- One stage

  Draft draft_from_image(const std::string& image, const std::string& platform) {
    check_limit(image.size(), kMaxPathBytes, "bytes in the name of an image");
    store::Entry base = input_.find_base(image, platform);
    const size_t layers = base.record.disk.size();
    ImageSettings settings = with_context(image, [&] { return ImageSettings::of(base.record); });
    budget_.spend(settings.cost() + base.record.oci_config.size());
    Draft draft{.stage = {.label = image, .base = base, .settings = std::move(settings)}, .layers = layers};
    if (base.record.guest) with_context(image, [&] { take_copies(base.record.guest->drives, draft); });
    return draft;
  }

  // The files that --copy gave a snapshot's VM lie on disks of their own, yet to the user they are on the
  // root disk. So a step copies each such disk there.
  void take_copies(std::vector<store::Drive> drives, Draft& draft) {
    vmm::check_drives(drives);
    std::ranges::sort(drives, {}, &store::Drive::mount_path);
    for (const store::Drive& drive : drives) {
      if (drive.role != store::DiskRole::kCopy) continue;
      const std::string title = to_title("COPY " + drive.mount_path + " of the base");
      const StageIndex source =
          add({.stage = {.label = drive.mount_path, .base = store::Entry{.record = {.disk = drive.layers}}}});
      const CopyStep copy{.files = {source, {.patterns = {"/"}, .excludes = {"lost+found"}}},
                          .place = {.destination = drive.mount_path,
                                    .is_folder = true,
                                    .action = guest::PlaceRequest::Action::kMirror}};
      add_step({draft.stage.label, title, copy}, draft);
    }
  }

  void begin_stage(size_t position) {
    const Scope scope = global_scope(written_[position].instructions.front());
    const std::string image = scope.expand(scope.typed_words().front());
    if (image.empty())
      fail(ErrorCode::kDamaged, "the image is empty; is its variable declared before the first FROM?");
    Draft& draft = written_[position].draft;
    if (const auto parent = find_named(image, position); !parent) {
      draft = draft_from_image(image, scope.flag("platform").value_or(""));
    } else if (const auto index = require(*parent)) {
      const Draft& earlier = drafts_[static_cast<size_t>(*index)];
      budget_.spend(earlier.stage.settings.cost() + cost_of(earlier.variables) + cost_of(earlier.volumes));
      draft = {.stage = {.base = *index, .settings = earlier.stage.settings},
               .variables = earlier.variables,
               .layers = earlier.layers,
               .volumes = earlier.volumes,
               .last_volume = earlier.last_volume};
    }
    if (!draft.stage.settings.triggers.empty())
      fail(ErrorCode::kDamaged, "'{}' has ONBUILD instructions, which a build cannot run", image);
    // The base's ENV values apply again in this stage, even those that an ARG overrode in the base stage.
    for (const std::string& entry : draft.stage.settings.defaults.env) {
      const size_t equals = std::min(entry.find('='), entry.size());
      assign(draft.variables, entry.substr(0, equals), entry.substr(std::min(equals + 1, entry.size())),
             budget_);
    }
  }

  void check(const FileSource& files) {
    if (files.stage || files.selector.patterns.empty()) return;
    if (input_.context == nullptr) fail(ErrorCode::kUsage, "this build has no context to take files from");
    check_sources(*input_.context, files.selector, budget_);
  }

  std::optional<Step::Action> interpret(const Scope& scope, Draft& draft) {
    const StageFinder find = [this](const std::string& word) { return find_stage(word); };
    ImageSettings& settings = draft.stage.settings;
    switch (scope.instruction().keyword) {
      case Keyword::kArg:
        declare_arguments(scope, input_.arguments, globals_, draft.variables);
        return std::nullopt;
      case Keyword::kEnv:
        for (const auto& [name, value] : scope.pairs()) {
          assign(draft.variables, name, value, budget_);
          settings.set_variable(name, value);
        }
        return std::nullopt;
      case Keyword::kRun: {
        RunStep step = plan_run(scope, find, input_.has_secret);
        for (const Mount& mount : step.mounts) check(mount.files);
        budget_.spend(cost_of(proxy_variables_));
        step.proxy_variables = proxy_variables_;
        return step;
      }
      case Keyword::kAdd:
      case Keyword::kCopy: {
        CopyStep step = plan_copy(scope, find);
        check(step.files);
        return step;
      }
      case Keyword::kWorkdir:
        settings.defaults.working_dir = settings.absolute(scope.expand(scope.instruction().arguments));
        return FolderStep{.paths = {settings.defaults.working_dir}, .owner = settings.defaults.user};
      case Keyword::kVolume:
        for (const std::string& path : read_volumes(scope)) {
          draft.volumes.push_back(settings.absolute("/" + path));
          settings.volumes.insert(path);
        }
        draft.last_volume = &scope.instruction();
        return std::nullopt;
      case Keyword::kCmd:
        draft.sets_cmd = true;
        break;
      case Keyword::kEntrypoint:
        // A CMD inherited from the base holds arguments for the base's entrypoint, so a new ENTRYPOINT clears
        // it.
        if (!draft.sets_cmd) settings.defaults.cmd.clear();
        break;
      default:
        break;
    }
    apply_metadata(scope, settings);
    return std::nullopt;
  }

  void apply(const Instruction& instruction, Draft& draft) {
    auto action =
        interpret({instruction, recipe_.escape, draft.variables, draft.stage.settings, budget_}, draft);
    if (action && awaited_.empty())
      add_step({instruction.place, instruction.title(), std::move(*action)}, draft);
  }

  static void add_step(Step step, Draft& draft) {
    if (++draft.layers > image::kMaxImageLayers) {
      fail(ErrorCode::kDamaged, "an image has at most {} layers; join some steps", image::kMaxImageLayers);
    }
    draft.stage.steps.push_back(std::move(step));
  }

  // A container runtime creates the folders of volumes when the container starts, so a build's steps do not
  // see them. A VM has no such runtime, so an extra step at the end of the target stage creates them.
  void make_volumes(Draft& target) {
    if (target.volumes.empty()) return;
    const std::string& place = target.last_volume->place;
    at_place(place, [&] {
      check_limit(target.volumes.size(), kMaxVolumes, "volumes");
      add_step({place, to_title("VOLUME " + join(target.volumes, " ")),
                FolderStep{.paths = target.volumes, .may_be_files = true}},
               target);
    });
  }

  const Recipe& recipe_;
  const PlanInput& input_;
  const std::vector<std::string> proxy_variables_;
  Budget budget_ = Budget::for_plan();
  Variables globals_;
  std::set<std::string> declared_;  // the given arguments that any stage declares
  std::vector<WrittenStage> written_;
  std::map<std::string, std::vector<size_t>> positions_;  // the indexes in `written_` for each stage name
  std::vector<size_t> awaited_;                           // the stages that the last instruction needs first
  std::map<std::string, StageIndex> images_;              // the images that a --from has named
  std::vector<Draft> drafts_;
};

}  // namespace

Plan make_plan(const Recipe& recipe, const PlanInput& input) { return Planner(recipe, input).run(); }

}  // namespace aenv::build
