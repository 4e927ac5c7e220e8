#pragma once

// Plans recipes on a base that needs no store, and shows plans as text that tests can compare.

#include "base/text.h"
#include "build/dockerfile.h"
#include "build/plan.h"
#include "unit/support.h"

namespace aenv::build {

inline Plan plan_of(const Recipe& recipe, PlanInput input = {}) {
  input.has_secret = [](const std::string& id) { return id == "given"; };
  input.find_base = [](const std::string& image, const std::string&) {
    if (image == "missing") fail(ErrorCode::kNotFound, "no such image");
    store::Entry base{.record = {.defaults = {.env = {"PATH=/bin"}, .cmd = {"of", image}}}};
    if (image == "triggers") base.record.oci_config = R"({"config": {"OnBuild": ["RUN true"]}})";
    return base;
  };
  return make_plan(recipe, input);
}

inline Plan plan_of(std::string_view dockerfile, PlanInput input = {}) {
  return plan_of(parse_dockerfile(dockerfile, "f"), std::move(input));
}

inline void expect_rejected(const std::string& dockerfile, const std::string& words,
                            ErrorCode kind = ErrorCode::kDamaged) {
  SCOPED_TRACE(dockerfile.substr(0, 300));
  test::expect_error(kind, words, [&] { plan_of(dockerfile); });
}

template <typename Action>
Action last_step(const std::string& instructions, PlanInput input = {}) {
  return std::get<Action>(
      plan_of("FROM base\n" + instructions, std::move(input)).stages.back().steps.back().action);
}

inline std::vector<std::string> argv_of(const std::string& instructions) {
  return last_step<RunStep>(instructions).request.argv;
}

inline ImageSettings settings_of(const std::string& instructions) {
  return plan_of("FROM base\n" + instructions).stages.back().settings;
}

// All that decides the result, but for the titles.
inline std::string describe(const Plan& plan) {
  std::string text;
  for (const Stage& stage : plan.stages) {
    for (const Step& step : stage.steps) {
      if (const auto* run = std::get_if<RunStep>(&step.action)) {
        const guest::StepRequest& request = run->request;
        text += fmt::format("run {} with {} in {} as {}", to_exec_form(request.argv),
                            to_exec_form(request.env), request.working_dir, request.user);
        for (const Mount& mount : run->mounts)
          text += fmt::format(" {}={}{}", mount.place.target, mount.id, mount.text);
      } else if (const auto* copy = std::get_if<CopyStep>(&step.action)) {
        text += fmt::format("copy {} to {} {} {}", to_exec_form(copy->files.selector.patterns),
                            copy->place.destination, copy->place.owner, copy->chmod.text());
        for (const auto& [name, content] : copy->documents) text += fmt::format(" {}={}", name, content);
      } else {
        text += "make " + to_exec_form(std::get<FolderStep>(step.action).paths);
      }
      text += '\n';
    }
    text += stage.settings.to_oci_config() + '\n';
  }
  return text;
}

// The forms in which editors save one text.
inline std::vector<std::string> as_saved(std::string_view ascii) {
  std::string crlf;
  for (const char letter : ascii) crlf += letter == '\n' ? "\r\n" : std::string(1, letter);
  std::string utf16 = "\xff\xfe";
  for (const char letter : crlf) utf16 += {letter, '\0'};
  return {crlf, "\xef\xbb\xbf" + std::string(ascii), "\xef\xbb\xbf" + crlf, utf16, std::string(trim(ascii))};
}

}  // namespace aenv::build
