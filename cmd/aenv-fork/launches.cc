#include "launches.h"

#include <array>

#include "cli/vm_options.h"

namespace aenv::forks {
namespace {

constexpr const char* kSourceKey = "VM|REF";
constexpr auto kKeysWithVariables = std::to_array<const char*>({kSourceKey, "cpus", "memory", "service"});

// The values that one cell gives to those of the keys above that have a variable.
using Choice = std::map<std::string, std::vector<std::string>>;

Choice choice_of(const cli::Args& args, const matrix::Cell& cell) {
  Choice choice;
  for (const std::string key : kKeysWithVariables) {
    const std::vector<std::string> typed = args.values(key);
    std::vector<std::string> values;
    for (const std::string& text : typed) {
      const std::string context = key == kSourceKey ? text : fmt::format("--{} {}", key, text);
      values.push_back(with_context(context, [&] { return cell.substitute(text); }));
    }
    if (values != typed) choice[key] = std::move(values);
  }
  return choice;
}

class LaunchPlanner {
 public:
  explicit LaunchPlanner(const cli::Args& args) : args_(args), service_(args.service()) {}

  matrix::Launch plan(const Choice& choice) {
    cli::Args chosen = args_;
    for (const auto& [key, values] : choice) chosen = chosen.with_values(key, values);
    vm::VmSpec spec = cli::parse_start_options(chosen);
    // A name may have moved since another launch resolved it.
    const std::vector<std::string> services = chosen.values("service");
    for (size_t i = 0; i < spec.services.size(); ++i)
      spec.services[i].source = services_.try_emplace(services.at(i), spec.services[i].source).first->second;
    const std::string word = chosen.operand(kSourceKey);
    if (!sources_.contains(word)) sources_.emplace(word, service_.resolve_source(word));
    return {sources_.at(word), std::move(spec)};
  }

 private:
  const cli::Args& args_;
  service::VmService& service_;
  std::map<std::string, service::Source> sources_;
  std::map<std::string, store::Entry> services_;
};

}  // namespace

void check_variables_in_options(const cli::Args& args, const std::vector<matrix::Cell>& cells) {
  for (const matrix::Cell& cell : cells) with_context(cell.values_text(), [&] { choice_of(args, cell); });
}

void plan_launches(const cli::Args& args, matrix::Job& job) {
  LaunchPlanner planner(args);
  std::map<Choice, size_t> indexes;
  for (const matrix::Cell& cell : job.cells) {
    const std::string title = job.shown(cell).values_text();
    const Choice choice = with_context(title, [&] { return choice_of(args, cell); });
    const auto [index, is_new] = indexes.try_emplace(choice, job.launches.size());
    job.launch_of_cell.push_back(index->second);
    if (!is_new) continue;
    const auto plan = [&] { return planner.plan(choice); };
    job.launches.push_back(choice.empty() ? plan() : with_context(title, plan));
  }
}

}  // namespace aenv::forks
