#include "matrix.h"

#include <set>

#include "base/json.h"
#include "base/units.h"
#include "cli/copy_options.h"
#include "cli/guest_command.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/secret_options.h"
#include "interrupt.h"
#include "launches.h"
#include "matrix/collected_files.h"
#include "matrix/json_report.h"
#include "matrix/junit.h"
#include "matrix/workflow.h"
#include "reporter.h"

namespace aenv::forks {
namespace {

constexpr uint64_t kMaxJobs = 1000;
constexpr uint64_t kMaxRetries = 100;
constexpr uint64_t kMaxFileBytes = 4 * kMiB;

uint64_t count_option(const cli::Args& args, std::string_view key, uint64_t min, uint64_t max,
                      uint64_t fallback) {
  const auto option = args.option(key);
  return option ? option->as([&](std::string_view text) { return parse_count(text, min, max); }) : fallback;
}

// Returns the cells of this shard. Without --matrix there is one cell, which has no variables.
matrix::Matrix read_cells(const cli::Args& args) {
  const auto option = args.option("shard");
  const matrix::Shard shard = option ? option->as(matrix::Shard::parse) : matrix::Shard();
  matrix::Matrix chosen{.cells = {{.number = 1}}};
  if (const auto file = args.value("matrix")) {
    cli::TerminalProgress progress;
    chosen = matrix::read_matrix(*file == "-"
                                     ? yaml::parse(read_to_end(STDIN_FILENO, "stdin", kMaxFileBytes), "stdin")
                                     : yaml::load(*file),
                                 args.value("job"), progress);
  } else if (args.flag("job")) {
    fail(ErrorCode::kUsage, "--job needs --matrix");
  }
  std::erase_if(chosen.cells, [&](const matrix::Cell& cell) { return !shard.has(cell); });
  if (const auto repeat = args.option("repeat")) {
    chosen.cells = repeat->as([&](std::string_view text) {
      return matrix::repeat_cells(chosen.cells, parse_count(text, 1, UINT32_MAX));
    });
  }
  return chosen;
}

void list_cells(const cli::Args& args, const std::vector<matrix::Cell>& cells) {
  check_variables_in_options(args, cells);
  if (!args.flag("json")) {
    for (const matrix::Cell& cell : cells) cli::print_line(fmt::format("{}\t{}", cell.number, cell.title()));
    return;
  }
  cli::JsonListing listing;
  for (const matrix::Cell& cell : cells) listing.add(matrix::cell_to_json(cell));
  listing.finish();
}

std::vector<matrix::PathPattern> parse_patterns(const cli::Args& args, const std::string& key) {
  std::vector<matrix::PathPattern> patterns;
  for (const std::string& text : args.values(key)) {
    if (text.empty()) fail(ErrorCode::kUsage, "--{}: the path is empty", key);
    with_context("--" + key, [&] { patterns.emplace_back(text); });
  }
  return patterns;
}

void check_collected_names(const std::vector<matrix::PathPattern>& patterns) {
  std::set<std::string> names;
  for (const matrix::PathPattern& pattern : patterns) {
    if (pattern.has_wildcards()) continue;
    const std::string name =
        with_context("--collect", [&] { return matrix::collected_name(pattern.text()); });
    if (!names.insert(name).second) {
      fail(ErrorCode::kUsage, "--collect: two paths are called '{}'; collect a folder that holds them", name);
    }
  }
}

matrix::RepeatedOptions parse_repeated_options(const cli::Args& args) {
  matrix::RepeatedOptions options;
  if (const auto folder = args.value("state-dir"))
    options.for_this_host = {"--state-dir", std::filesystem::absolute(*folder)};

  return options;
}

// Fills in all of the job but its launches and copies.
matrix::Job parse_job(const cli::Args& args, std::vector<matrix::Cell> cells) {
  if (args.command().empty()) fail(ErrorCode::kUsage, "no command given; put one after --");
  matrix::Job job{.cells = std::move(cells),
                  .command = cli::parse_run(args),
                  .secrets = cli::parse_secrets(args),
                  .parallel = count_option(args, "jobs", 1, kMaxJobs, 1),
                  .retries = static_cast<uint32_t>(count_option(args, "retries", 0, kMaxRetries, 0)),
                  .fail_fast = args.flag("fail-fast"),
                  .keep_failed = args.flag("keep-failed"),
                  .save_failed = args.flag("save-failed"),
                  .streams_output = args.flag("stream"),
                  .repeated_options = parse_repeated_options(args),
                  .collect = parse_patterns(args, "collect"),
                  .junit_from = parse_patterns(args, "junit-from"),
                  .disk_reserve = DiskReserve::from(args.is_remote() ? store::Settings() : args.settings())};
  if (!args.flag("jobs")) job.parallel = std::min(args.service().count_cores(), kMaxJobs);
  job.command.argv = args.command();
  job.mask = SecretMask(job.secrets);
  check_collected_names(job.collect);
  return job;
}

std::string suite_name(const cli::Args& args, const std::string& workflow_job) {
  const std::string file = args.value("matrix").value_or("-");
  const std::string stem = file == "-" ? "matrix" : Path(file).stem().native();
  return workflow_job.empty() ? stem : stem + "." + workflow_job;
}

// Refuses a writable volume if several cells might mount it at once. A volume can have only one writer, so
// whether a cell failed would depend on timing.
void check_volumes(const matrix::Job& job) {
  if (job.cells.size() < 2 || (job.parallel == 1 && !job.keep_failed)) return;
  for (const vm::MountRequest& volume : job.launches.front().spec.volumes) {
    if (volume.read_only) continue;
    fail(ErrorCode::kUsage,
         "the volume '{}' can have only one writer; add :ro to share it, or use --jobs 1{}", volume.source,
         job.keep_failed ? " without --keep-failed" : "");
  }
}

matrix::OutputFolder open_output(const cli::Args& args) {
  if (const auto path = args.option("output")) return path->as(matrix::OutputFolder::at);
  try {
    return matrix::OutputFolder::usual();
  } catch (const Error& error) {
    fail(error.code(), "{}; name a folder for the logs with --output", error.what());
  }
}

std::optional<std::string> first_error(const std::vector<matrix::CellResult>& results) {
  for (const matrix::CellResult& result : results) {
    if (result.verdict == matrix::Verdict::kError) return result.cell.title() + ": " + result.reason;
  }
  return std::nullopt;
}

}  // namespace

std::vector<cli::Option> matrix_options() {
  return std::vector<cli::Option>{
             {"--matrix", "FILE", "run CMD in a fresh clone for each cell of this matrix or workflow",
              cli::kFiles},
             {"--job", "NAME", "the job of a GitHub workflow whose matrix to use"},
             {"--repeat", "N", "run each cell N times, and report how often it failed"},
             {"-j,--jobs", "N", "how many cells at once (default: one for each core)"},
             {"--timeout", "DURATION", "fail an attempt whose command runs longer"},
             {"--retries", "N", "try a failed cell again, in a fresh clone, up to N times"},
             {"--fail-fast", "", "cancel the other cells once one has failed"},
             {"--shard", "I/N", "run only the Ith of N equal shares of the cells"},
             {"-o,--output", "DIR", "for each cell's log and files (default aenv-results)", cli::kFiles},
             {"--collect", "PATH", "copy this out of each clone; takes wildcards, and may be repeated"},
             {"--stream", "", "show the cells' output on stderr as it comes"},
             {"--json", "", "report in JSON instead of TAP"},
             {"--junit", "FILE", "also write a JUnit XML report", cli::kFiles},
             {"--junit-from", "PATH",
              "add the test cases of this JUnit report in each clone; may be repeated"},
             {"--save-failed", "", "save each failed cell as a snapshot"},
             {"--keep-failed", "", "leave the clones of failed cells running"},
             {"--dry-run", "", "only list the cells"}} +
         cli::environment_options() + cli::secret_options();
}

int run_matrix(const cli::Args& args) {
  if (args.flag("count")) fail(ErrorCode::kUsage, "--count does not go with --matrix; use --jobs");
  matrix::Matrix chosen = read_cells(args);
  if (args.flag("dry-run")) {
    list_cells(args, chosen.cells);
    return 0;
  }
  matrix::Job job = parse_job(args, std::move(chosen.cells));
  std::vector<matrix::Cell> cells;
  for (const matrix::Cell& cell : job.cells) cells.push_back(job.shown(cell));
  std::optional<matrix::JunitReport> junit;
  if (const auto path = args.value("junit"))
    with_context("--junit", [&] { junit.emplace(*path, suite_name(args, chosen.job), cells); });
  plan_launches(args, job);
  check_volumes(job);
  const matrix::OutputFolder output = open_output(args);
  // These change during the run, and are often inside the folder that is copied.
  std::vector<Path> left_out{output.path()};
  if (const auto path = args.value("junit")) left_out.emplace_back(*path);
  job.copies = cli::parse_copies(args, left_out);

  Reporter reporter(cells, args.flag("json") ? Format::kJson : Format::kTap);
  const InterruptWatch interrupts([&] { reporter.redraw(); });
  matrix::Kept kept = matrix::run_cells(args.service(), job, output, reporter, interrupts.token());
  const bool interrupted = interrupts.token().stop_requested();
  if (interrupted) {
    kept.clear();
    reporter.forget_kept_vms();
  }
  const std::optional<std::string> trouble = interrupted ? "interrupted" : first_error(reporter.results());
  if (junit) junit->write(reporter.results());
  reporter.finish(trouble);
  interrupts.die_if_interrupted();
  for (const auto& vm : kept) vm->keep();

  if (trouble) fail(ErrorCode::kFailed, "{}", *trouble);
  if (reporter.tally().failed == 0) return 0;
  cli::print_message(fmt::format("{} of {} {} failed", reporter.tally().failed, cells.size(),
                                 args.flag("repeat") ? "runs" : "cells"));
  return 1;
}

}  // namespace aenv::forks
