#include "matrix/workflow.h"

#include "base/text.h"
#include "matrix/expression.h"

namespace aenv::matrix {
namespace {

const yaml::Node* child_named(const yaml::Node& map, std::string_view key) {
  if (!map.is_map()) return nullptr;
  for (const yaml::Entry& entry : map.entries(key)) {
    if (entry.name() == key) return &entry.value;
  }
  return nullptr;
}

// A strategy that is an expression is taken to have a matrix.
bool has_matrix(const yaml::Entry& job) {
  const yaml::Node* strategy = child_named(job.value, "strategy");
  return strategy != nullptr && (strategy->is_text() || child_named(*strategy, "matrix") != nullptr);
}

using Jobs = std::vector<const yaml::Entry*>;

template <typename Predicate>
Jobs jobs_where(const yaml::Node& jobs, Predicate&& is_wanted) {
  Jobs found;
  for (const yaml::Entry& job : jobs.entries("jobs")) {
    if (is_wanted(job)) found.push_back(&job);
  }
  return found;
}

std::string list_ids(const Jobs& jobs) {
  std::vector<std::string> ids;
  for (const yaml::Entry* job : jobs) ids.push_back(job->name());
  return join(ids, ", ");
}

const yaml::Entry& choose_job(const yaml::Node& jobs, const std::optional<std::string>& wanted) {
  const Jobs all = jobs_where(jobs, [](const yaml::Entry& /*job*/) { return true; });
  if (all.empty()) jobs.reject("the workflow has no jobs");
  Jobs found;
  if (wanted) {
    const std::string folded = fold_case(*wanted);
    found = jobs_where(jobs, [&](const yaml::Entry& job) { return fold_case(job.name()) == folded; });
    if (found.empty()) {
      found = jobs_where(jobs, [&](const yaml::Entry& job) {
        const yaml::Node* name = child_named(job.value, "name");
        return name != nullptr && name->is_text() && fold_case(name->text("name")) == folded;
      });
    }
    if (found.empty()) jobs.reject("the workflow has no job '{}'; choose from {}", *wanted, list_ids(all));
  } else {
    found = jobs_where(jobs, has_matrix);
    if (found.empty()) found = all;
  }
  if (found.size() > 1) jobs.reject("say with --job which job of the workflow to use: {}", list_ids(found));
  return *found.front();
}

std::vector<Cell> cells_of_job(const yaml::Entry& job, Progress& progress) {
  if (!has_matrix(job)) return {Cell{.number = 1}};
  const yaml::Node& strategy = *child_named(job.value, "strategy");
  // The strategy's other keys are left alone, so their expressions do not matter.
  const Value resolved = resolve_expressions(strategy.is_map() ? *child_named(strategy, "matrix") : strategy);
  const Value* matrix = strategy.is_map() ? &resolved : resolved.find("matrix");
  if (matrix == nullptr) strategy.reject("this strategy has no matrix");
  return expand(*matrix, Dialect::kWorkflow, progress);
}

// Finds the matrix in a file that may have been copied out of a workflow with its "strategy:" or "matrix:"
// key.
const Value& unwrap_matrix(const Value& value) {
  for (size_t i = 0; i < value.keys.size(); ++i) {
    const std::string key = yaml::canonical_key(value.keys[i].text);
    if ((key == "fail-fast" || key == "max-parallel") && !value.items[i].is_list()) {
      value.keys[i].origin->reject("'{}' does not belong in the matrix; use {}", key,
                                   key == "fail-fast" ? "--fail-fast" : "--jobs");
    }
    if ((key == "matrix" || key == "strategy") && value.keys.size() == 1 && value.items[i].is_map())
      return unwrap_matrix(value.items[i]);
  }
  return value;
}

}  // namespace

Matrix read_matrix(const yaml::Node& document, const std::optional<std::string>& job, Progress& progress) {
  // A matrix may have a variable called "jobs", but its value is then a list or an expression.
  const yaml::Node* jobs = child_named(document, "jobs");
  if (jobs != nullptr && (jobs->is_map() || jobs->is_null())) {
    const yaml::Entry& chosen = choose_job(*jobs, job);
    return {chosen.name(), cells_of_job(chosen, progress)};
  }
  if (job) document.reject("--job is for a workflow, and this file has no 'jobs:'");
  return {.cells = expand(unwrap_matrix(resolve_expressions(document)), Dialect::kMatrixFile, progress)};
}

}  // namespace aenv::matrix
