#include "options.h"

#include <cstdlib>
#include <set>

#include "base/units.h"
#include "cli/completion.h"
#include "cli/network.h"
#include "cli/remote.h"
#include "cli/vm_options.h"
#include "storage/store/versions.h"

namespace aenv {
namespace {

// Those options of `aenv-vm start` that a snapshot keeps, or that steps need.
std::vector<cli::Option> machine_options() {
  const std::set<std::string> wanted{"--cpus",  "--memory", "--disk-size",    "--drive",
                                     "--vmm",   "--accel",  "--kernel",       "--net",
                                     "--allow", "--deny",   "--reset-policy", "--init"};
  std::vector<cli::Option> options = cli::start_options();
  std::erase_if(options, [&](const cli::Option& option) { return !wanted.contains(option.names); });
  return options;
}

template <typename T>
void prefer(std::optional<T>& value, const std::optional<T>& given) {
  if (given) value = given;
}

void override_network(vm::NetworkRequest& network, const vm::NetworkRequest& given) {
  prefer(network.mode, given.mode);
  if (!given.policy.allow.empty()) network.policy.allow = given.policy.allow;
  net::add_rules(network.policy.deny, given.policy.deny);
  network.reset = given.reset;
  network.required = given.required;
}

void override_machine(build::Spec& spec, const vm::VmSpec& given) {
  vm::VmSpec& machine = spec.machine;
  prefer(machine.shape.cpus, given.shape.cpus);
  prefer(machine.shape.memory_bytes, given.shape.memory_bytes);
  prefer(machine.shape.vmm, given.shape.vmm);
  prefer(machine.shape.accel, given.shape.accel);
  prefer(machine.shape.kernel, given.shape.kernel);
  if (!given.init.empty()) machine.init = given.init;
  prefer(machine.disk_size_bytes, given.disk_size_bytes);
  for (const vm::DriveRequest& drive : given.drives) {
    std::erase_if(machine.drives,
                  [&](const vm::DriveRequest& other) { return other.mount_path == drive.mount_path; });
    machine.drives.push_back(drive);
  }
  override_network(machine.network, given.network);
  if (spec.step_network) override_network(*spec.step_network, given.network);
}

void override_service(build::StartCommand& service, const cli::Args& args) {
  if (args.flag("start-cmd") && args.flag("start-entrypoint")) {
    fail(ErrorCode::kUsage, "give --start-cmd or --start-entrypoint, not both");
  }
  if (args.flag("start-cmd") || args.flag("start-entrypoint")) {
    service.start = args.value("start-cmd");
    service.start_entrypoint = args.flag("start-entrypoint");
  }
  if (const auto ready = args.value("ready-cmd")) service.ready = *ready;
  if (const auto port = args.option("ready-port")) service.ready_port = port->as(build::parse_port);
  if (const auto timeout = args.option("ready-timeout")) service.ready_timeout = timeout->as(parse_duration);
}

build::Variables parse_arguments(const cli::Args& args) {
  build::Variables arguments;
  for (const std::string& word : args.values("build-arg")) {
    const size_t equals = word.find('=');
    if (word.empty() || equals == 0)
      fail(ErrorCode::kUsage, "--build-arg: write KEY=VALUE, or KEY to pass a variable on");
    const char* value = equals == std::string::npos ? std::getenv(word.c_str()) : word.c_str() + equals + 1;
    if (value != nullptr) arguments[word.substr(0, equals)] = value;
  }
  return arguments;
}

build::Options parse_options(const cli::Args& args) {
  build::Options options{.arguments = parse_arguments(args),
                         .target = args.value("target").value_or(""),
                         .image_name = args.value("image").value_or(""),
                         .snapshot = !args.flag("no-snapshot"),
                         .pull = args.flag("pull"),
                         .keep_failed = args.flag("keep-failed")};
  if (args.is_remote()) cli::refuse_registry_options(args);
  options.pulling.plain_http = args.flag("plain-http");
  options.ca_file = args.value("ca-file");
  for (const std::string& description : args.values("secret")) {
    auto [id, secret] = with_context("--secret", [&] { return build::load_secret(description); });
    options.secrets[id] = std::move(secret);
  }
  if (const auto age = args.option("max-age")) options.max_age = age->as(parse_duration);
  if (args.flag("no-cache")) options.max_age = Milliseconds(0);
  if (const auto timeout = args.option("timeout"))
    options.deadline = Deadline::after(timeout->as(parse_duration));
  for (const char* flag : {"init", "start-cmd", "start-entrypoint", "ready-cmd", "ready-port", "drive"}) {
    if (!options.snapshot && args.flag(flag))
      fail(ErrorCode::kUsage, "--{} needs a snapshot; drop --no-snapshot", flag);
  }
  return options;
}

}  // namespace

std::vector<cli::Option> build_options() {
  const std::vector<cli::Option> own{
      {"-f,--file", "FILE", "a Dockerfile, or a template ending in .yaml; - for stdin", cli::kFiles},
      {"--name", "NAME", "move this name to the result, once it is ready", cli::complete_refs()},
      {"--keep", "N", "keep this many earlier versions, as NAME~1 and so on"},
      {"--build-arg", "KEY=VALUE", "a value for an ARG; may be repeated"},
      {"--secret", "id=ID,src=FILE", "for RUN --mount=type=secret; or id=ID,env=VARIABLE"},
      {"--target", "STAGE", "build this stage, not the last"},
      {"--start-cmd", "COMMAND", "start this before the snapshot"},
      {"--start-entrypoint", "", "start the image's ENTRYPOINT and CMD instead"},
      {"--ready-cmd", "COMMAND", "repeat this until it succeeds, before the snapshot"},
      {"--ready-port", "PORT", "wait until something listens on this port"},
      {"--ready-timeout", "DURATION", "fail if it is not ready by then (default 2m)"},
      {"--image", "NAME", "also name the disk alone, as an image"},
      {"--no-snapshot", "", "make only the image"},
      {"--pull", "", "ask the registry whether a base has moved"},
      {"--no-cache", "", "run every step"},
      {"--max-age", "DURATION", "run again what was cached longer ago than this"},
      {"--timeout", "DURATION", "fail if the build takes longer"},
      {"--keep-failed", "", "leave a VM to look into a failure"},
      {"-q,--quiet", "", "print nothing unless it fails"},
      {"-v,--verbose", "", "show steps and their output, also off a terminal"},
      {"--json", "", "print the result and its steps as JSON"}};
  return own + machine_options() + cli::kNetworkOptions;
}

Request parse_request(const cli::Args& args) {
  if (args.flag("quiet") && args.flag("verbose"))
    fail(ErrorCode::kUsage, "give --quiet or --verbose, not both");
  const vm::VmSpec machine = cli::parse_start_options(args);
  Request request{.options = parse_options(args)};
  const auto context = args.value("CONTEXT");
  const Path file =
      args.flag("file") ? Path(args.operand("file")) : build::find_spec_file(context.value_or("."));
  request.context = context ? Path(*context) : file.has_parent_path() ? file.parent_path() : Path(".");

  request.options.base_folder = request.context;
  build::Spec& spec = request.spec = build::load_spec(cli::entry_finder(args), file);
  spec.name = args.value("name").value_or(spec.name);
  if (const auto kept = args.option("keep")) spec.kept_versions = kept->as(store::parse_kept_versions);
  if (spec.kept_versions && spec.name.empty())
    fail(ErrorCode::kUsage, "versions are kept of a name; add --name");
  override_machine(spec, machine);
  override_service(spec.service, args);
  return request;
}

}  // namespace aenv
