#include "base/codec.h"
#include "build/context.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "options.h"
#include "service/engines/engines.h"

namespace aenv {
namespace {

// Drops colour sequences and turns tabs into spaces, since print_message would show both as escapes.
void print_guest_line(std::string_view line) {
  std::string plain = "| ";
  for (size_t at = 0; at < line.size(); ++at) {
    const size_t end =
        line.substr(at).starts_with("\x1b[") ? line.find_first_not_of("0123456789;?", at + 2) : line.npos;
    if (end != line.npos) {
      at = end;
    } else {
      plain += line[at] == '\t' ? std::string_view("    ") : line.substr(at, 1);
    }
  }
  cli::print_message(plain);
}

class Reporter final : public build::Observer {
 public:
  // If `narrates` is true, every step and its output are printed. Otherwise only the last lines of a failed
  // step are printed.
  explicit Reporter(bool narrates) : narrates_(narrates) {}

  void step(const build::StepReport& report) override {
    if (narrates_)
      cli::print_message(fmt::format("[{}/{}] {}{}", report.number, report.total, report.title,
                                     report.cached ? " (cached)" : ""));
  }
  void output(std::string_view line) override {
    if (narrates_) print_guest_line(line);
  }
  void failed(const build::FailureReport& report) override {
    if (!narrates_) std::ranges::for_each(report.last_lines, print_guest_line);
    kept_vm_ = report.kept_vm;
  }

  [[nodiscard]] const std::optional<vm::VmId>& kept_vm() const { return kept_vm_; }

 private:
  const bool narrates_;
  std::optional<vm::VmId> kept_vm_;
};

// Returns the local state directory, which is left out of the build context even if a server does the build.
// Returns an empty path for a remote command on a host that has no place for a state directory.
Path state_folder(const cli::Args& args) {
  if (!args.is_remote()) return args.store().root();
  try {
    return store::Store::locate({});
  } catch (const Error&) {
    return {};
  }
}

// What --json prints.
struct BuildSummary {
  struct Step {
    std::string title;
    bool cached = false;
  };

  std::string id;
  std::string image;
  bool name_moved = false;
  std::vector<Step> steps;
};

void serialize(Codec& codec, BuildSummary::Step& step) {
  codec.required("title", step.title);
  codec.required("cached", step.cached);
}

void serialize(Codec& codec, BuildSummary& summary) {
  codec.required("id", summary.id);
  codec.required("image", summary.image);
  codec.required("name_moved", summary.name_moved);
  codec.required("steps", summary.steps);
}

BuildSummary summarize(const build::Result& result) {
  BuildSummary summary{.id = result.id.hex(), .image = result.image.hex(), .name_moved = result.name_moved};
  for (const build::StepReport& step : result.steps) summary.steps.push_back({step.title, step.cached});
  return summary;
}

build::Result build_and_report(const cli::Args& args, const Request& request) {
  const bool quiet = args.flag("quiet");
  Reporter reporter(args.flag("verbose") || (!quiet && ::isatty(STDERR_FILENO) != 0));
  std::optional<cli::TerminalProgress> terminal;
  Progress& progress = quiet ? no_progress() : terminal.emplace();
  const auto context =
      build::open_build_context(request.context, request.spec.dockerfile, state_folder(args), progress);
  try {
    return args.service().build(request.spec, request.options, *context, reporter, progress);
  } catch (const Error& error) {
    if (!reporter.kept_vm()) throw;
    throw error.with_remedy(fmt::format("look into it with `aenv-vm shell {0}`, then `aenv-vm rm {0}`",
                                        reporter.kept_vm()->text()));
  }
}

int run_build(const cli::Args& args) {
  const build::Result result = build_and_report(args, parse_request(args));
  if (args.flag("json")) {
    cli::print_json(Document::of(summarize(result)).json());
  } else if (!args.flag("quiet")) {
    cli::print_line(result.id.hex());
  }
  return 0;
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  using namespace aenv::cli;
  const Command program{
      .name = "aenv-build",
      .summary = "Build a snapshot from a Dockerfile or a YAML template, and print its ID",
      .example =
          "aenv-build --name web --start-cmd 'nginx' --ready-port 80 .\n"
          "aenv-build --quiet --pull --max-age 7d --keep 3 --name ci /srv/ci    # from cron",
      .operands = {{"CONTEXT", "the folder that COPY reads; else that of FILE, else this one",
                    Arity::kOptional, kFiles}},
      .options = aenv::build_options(),
      .follows_server = true,
      .engines = &aenv::service::kAllEngines,
      .run = aenv::run_build};
  return run(program, argc, argv);
}
