#include "matrix.h"

#include <set>

#include "base/units.h"
#include "cli/guest_command.h"
#include "cli/output.h"
#include "cli/vm_options.h"
#include "interrupt.h"
#include "matrix/clone.h"
#include "matrix/junit.h"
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

std::vector<matrix::Cell> read_cells(const cli::Args& args) {
  const auto option = args.option("shard");
  const matrix::Shard shard = option ? option->as(matrix::Shard::parse) : matrix::Shard();
  const std::string file = args.operand("matrix");
  std::vector<matrix::Cell> cells =
      matrix::expand(file == "-" ? yaml::parse(read_to_end(STDIN_FILENO, "stdin", kMaxFileBytes), "stdin")
                                 : yaml::load(file));
  std::erase_if(cells, [&](const matrix::Cell& cell) { return !shard.has(cell); });
  return cells;
}

matrix::Job parse_job(const cli::Args& args) {
  if (args.command().empty()) fail(ErrorCode::kUsage, "no command given; put one after --");
  matrix::Job job{.command = cli::parse_run(args),
                  .start = cli::parse_start_options(args),
                  .parallel = count_option(args, "jobs", 1, kMaxJobs, 1),
                  .retries = static_cast<uint32_t>(count_option(args, "retries", 0, kMaxRetries, 0)),
                  .fail_fast = args.flag("fail-fast"),
                  .keep_failed = args.flag("keep-failed"),
                  .disk_reserve = DiskReserve::from(args.is_remote() ? store::Settings() : args.settings())};
  if (!args.flag("jobs")) job.parallel = std::min(args.service().count_cores(), kMaxJobs);
  job.command.argv = args.command();
  std::set<std::string> names;
  for (const std::string& path : args.values("collect")) {
    const std::string name = with_context("--collect", [&] { return matrix::collected_name(path); });
    if (!names.insert(name).second) {
      fail(ErrorCode::kUsage, "--collect: two paths are called '{}'; collect a folder that holds them", name);
    }
    job.collect.emplace_back(path);
  }
  return job;
}

// Refuses a writable volume if several cells might mount it at once. A volume can have only one writer, so
// whether a cell failed would depend on timing.
void check_volumes(const matrix::Job& job, size_t cell_count) {
  if (cell_count < 2 || (job.parallel == 1 && !job.keep_failed)) return;
  for (const vm::MountRequest& volume : job.start.volumes) {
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
             {"--matrix", "FILE", "run CMD in a fresh clone for each cell of this YAML file", cli::kFiles},
             {"-j,--jobs", "N", "how many cells at once (default: one for each core)"},
             {"--timeout", "DURATION", "fail an attempt whose command runs longer"},
             {"--retries", "N", "try a failed cell again, in a fresh clone, up to N times"},
             {"--fail-fast", "", "cancel the other cells once one has failed"},
             {"--shard", "I/N", "run only the Ith of N equal shares of the cells"},
             {"-o,--output", "DIR", "for each cell's log and files (default aenv-results)", cli::kFiles},
             {"--collect", "PATH", "copy this out of each clone; may be repeated"},
             {"--junit", "FILE", "also write a JUnit XML report", cli::kFiles},
             {"--keep-failed", "", "leave the clones of failed cells running"},
             {"--dry-run", "", "only list the cells"}} +
         cli::environment_options();
}

int run_matrix(const cli::Args& args) {
  if (args.flag("count")) fail(ErrorCode::kUsage, "--count does not go with --matrix; use --jobs");
  const std::vector<matrix::Cell> cells = read_cells(args);
  if (args.flag("dry-run")) {
    for (const matrix::Cell& cell : cells) cli::print_line(fmt::format("{}\t{}", cell.number, cell.title()));
    return 0;
  }
  const matrix::Job job = parse_job(args);
  check_volumes(job, cells.size());
  std::optional<matrix::JunitReport> junit;
  if (const auto path = args.value("junit")) {
    const std::string suite = Path(args.operand("matrix")).stem();
    with_context("--junit", [&] { junit.emplace(*path, suite == "-" ? "matrix" : suite, cells); });
  }
  const service::Source source = args.service().resolve_source(args.operand("VM|REF"));
  const matrix::OutputFolder output = open_output(args);

  Reporter reporter(cells);
  const InterruptWatch interrupts([&] { reporter.redraw(); });
  matrix::Kept kept =
      matrix::run_cells(args.service(), source, cells, job, output, reporter, interrupts.token());
  const bool interrupted = interrupts.token().stop_requested();
  if (interrupted) kept.clear();
  const std::optional<std::string> trouble = interrupted ? "interrupted" : first_error(reporter.results());
  if (junit) junit->write(reporter.results());
  reporter.finish(trouble);
  interrupts.die_if_interrupted();
  for (const auto& vm : kept) vm->keep();

  if (trouble) fail(ErrorCode::kFailed, "{}", *trouble);
  if (reporter.tally().failed == 0) return 0;
  cli::print_message(fmt::format("{} of {} cells failed", reporter.tally().failed, cells.size()));
  return 1;
}

}  // namespace aenv::forks
