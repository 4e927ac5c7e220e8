#include "cli/vm_options.h"

#include "base/text.h"
#include "base/units.h"
#include "cli/completion.h"
#include "cli/guest_network.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "storage/store/volume.h"
#include "vmm/host/host.h"

namespace aenv::cli {
namespace {

std::vector<std::string> vm_words(const store::Store& store) {
  std::vector<std::string> words;
  for (const vm::VmRecord& record : vm::list_vms(store)) {
    if (!record.name.empty()) words.push_back(record.name);
    words.push_back(record.id.text());
  }
  return words;
}

std::vector<std::string> vms_on_server() {
  std::vector<std::string> words;
  for (const service::VmInfo& vm :
       server_for_completion()->list_vms(service::Listing::kAsFound, no_progress())) {
    if (!vm.name.empty()) words.push_back(printable(vm.name));
    words.push_back(vm.id.text());
  }
  return words;
}

std::vector<std::string> joined(std::vector<std::string> first, const std::vector<std::string>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Option vmm_option() {
  const std::vector<std::string> words = joined({"auto"}, vmm::vmm_names());
  const std::string help =
      fmt::format("{} or {}", join({words.begin(), words.end() - 1}, ", "), words.back());
  return {"--vmm", "VMM", help, {.words = words}};
}

Option accel_option() {
  const std::vector<std::string> words = joined({"auto"}, vmm::accelerator_names());
  std::vector<std::string> native = words;
  std::erase(native, vmm::emulator().name);
  const std::string help = fmt::format("{}, or {} for emulation", join(native, ", "), vmm::emulator().name);
  return {"--accel", "ACCEL", help, {.words = words}};
}

template <typename Parse>
auto parsed(const Args& args, std::string_view key, Parse&& parse) {
  const auto option = args.option(key);
  return option ? std::optional(option->as(parse)) : std::nullopt;
}

// Parses "VM[:NAME]".
vm::Link parse_link(const Args& args, const std::string& text) {
  const size_t colon = text.rfind(':');
  const service::VmInfo target = args.service().describe_vm(args.service().resolve_vm(text.substr(0, colon)));
  if (colon != std::string::npos) return {vm::parse_link_name(text.substr(colon + 1)), target.id.text()};
  try {
    return {vm::parse_link_name(target.label()), target.id.text()};
  } catch (const Error& error) {
    throw error.with_remedy(fmt::format("give the link a name, as in {}:db", text));
  }
}

std::vector<vm::ServiceRequest> parse_services(const Args& args) {
  std::vector<vm::ServiceRequest> services;
  for (const std::string& text : args.values("service"))
    services.push_back(
        with_context("--service", [&] { return vm::parse_service(text, entry_finder(args)); }));
  for (const std::string& text : args.values("service-env")) {
    const size_t colon = text.find(':');
    const size_t equals = text.find('=');
    if (equals == std::string::npos || colon >= equals || colon + 1 == equals)
      fail(ErrorCode::kUsage, "--service-env takes NAME:KEY=VALUE");
    const std::string name = to_lower(text.substr(0, colon));
    const auto service = std::ranges::find(services, name, &vm::ServiceRequest::name);
    if (service == services.end())
      fail(ErrorCode::kUsage, "--service-env: no --service is named '{}'", printable(name));
    service->env.push_back(text.substr(colon + 1));
  }
  return services;
}

}  // namespace

Completion complete_vms() { return {.from_store = vm_words, .from_server = vms_on_server}; }

Completion complete_vms_and_refs() {
  return {.from_store =
              [](const store::Store& store) {
                return joined(vm_words(store), complete_refs().from_store(store));
              },
          .from_server = []() { return joined(vms_on_server(), complete_refs().from_server()); }};
}

Operand vm_operand(Arity arity) {
  return {"VM", "a name, an ID or its first 4 or more digits", arity, complete_vms()};
}

vm::VmId vm_of(const Args& args) { return args.service().resolve_vm(args.operand("VM")); }

vm::FindEntry entry_finder(const Args& args) {
  return [&args](const std::string& ref) { return args.service().resolve(ref); };
}

Option label_option() { return {"-l,--label", "KEY=VALUE", "a mark for --filter; may be repeated"}; }

store::Labels parse_labels(const Args& args) { return store::parse_labels(args.values("label")); }

Option filter_option() {
  return {"--filter", "FILTER", "only those with label=KEY[=VALUE], name=PATTERN or, of VMs, state=STATE"};
}

store::Filter parse_filter(const Args& args, const std::vector<std::string>& states) {
  return with_context("--filter", [&] { return store::Filter(args.values("filter"), states); });
}

std::vector<service::VmInfo> filter_vms(const Args& args, std::vector<service::VmInfo> vms) {
  const store::Filter filter = parse_filter(args, vm::state_names());
  std::erase_if(vms, [&](const service::VmInfo& vm) {
    return !vm.pool.empty() || !filter.admits(vm.name, vm.labels, to_string(vm.state));
  });
  return vms;
}

std::vector<Option> lifetime_options() {
  return {{"--on-ttl", "ACTION", "pause (the default) or remove", {.words = {"pause", "remove"}}},
          {"--idle", "DURATION", "pause when unused for this long, and wake on use"}};
}

vm::LifetimeChange parse_lifetime(const Args& args, std::string_view ttl_key) {
  vm::LifetimeChange change{.on_ttl = parsed(args, "on-ttl", vm::parse_expiry),
                            .idle = parsed(args, "idle", vm::parse_time_limit)};
  if (const auto ttl = args.value(ttl_key))
    change.ttl = with_context("the time to live", [&] { return vm::parse_time_limit(*ttl); });
  return change;
}

std::vector<Option> start_options() {
  return std::vector<Option>{
             {"--name", "NAME", "a name for the VM"},
             {"--hostname", "NAME",
              "the guest's hostname, which forks inherit (default: the VM's name or ID)"},
             label_option(),
             {"--cold", "", "boot the disk, rather than restore a snapshot or an earlier boot"},
             {"--disk-size", "SIZE", "grow the disk and its filesystem"},
             {"--drive", "REF:PATH[:ro]", "mount another image's disk; may be repeated"},
             {"--volume",
              "NAME:PATH[:ro]",
              "mount a volume; may be repeated",
              {.from_store = store::list_volume_names}},
             {"--link", "VM[:NAME]", "let the guest reach that VM by name; may be repeated", complete_vms()},
             {"--service", "NAME=REF", "give the VM its own clone of REF, under that name; may be repeated"},
             {"--service-env", "NAME:KEY=VALUE",
              "a variable for a service that is an image; may be repeated"},
             {"--ttl", "DURATION", "pause or remove the VM after this long"}} +
         lifetime_options() + machine_options();
}

std::vector<Option> machine_options() {
  return std::vector<Option>{
             {"--cpus", "N", "virtual CPUs (default 1)"},
             {"--memory", "SIZE", "guest memory (default 1G)"},
             {"--disk-iops", "N", "at most this many requests a second, for each disk"},
             {"--disk-rate", "SIZE", "at most this many bytes a second, for each disk"},
             {"--init", "PROGRAM", "run this init, or systemd, and run commands in its system"},
             vmm_option(),
             accel_option(),
             {"--kernel", "KERNEL", "one from `aenv-vm kernel ls`"}} +
         guest_network_options();
}

vm::VmSpec parse_start_options(const Args& args) {
  if (const auto name = args.value("name")) store::check_name(*name);
  std::vector<vm::DriveRequest> drives;
  for (const std::string& drive : args.values("drive")) {
    drives.push_back(with_context("--drive", [&] { return vm::parse_drive(drive, entry_finder(args)); }));
  }
  std::vector<vm::MountRequest> volumes;
  for (const std::string& volume : args.values("volume")) {
    volumes.push_back(with_context("--volume", [&] { return vm::parse_mount(volume, "NAME:PATH[:ro]"); }));
  }
  std::vector<vm::Link> links;
  for (const std::string& link : args.values("link"))
    links.push_back(with_context("--link", [&] { return parse_link(args, link); }));
  if (args.flag("on-ttl") && !args.flag("ttl")) fail(ErrorCode::kUsage, "--on-ttl needs --ttl");
  return vm::checked(
      {.name = args.value("name").value_or(""),
       .hostname = parsed(args, "hostname", vm::parse_hostname).value_or(""),
       .labels = parse_labels(args),
       .lifetime = parse_lifetime(args, "ttl"),
       .shape = {.cpus = parsed(args, "cpus", vm::parse_cpus),
                 .memory_bytes = parsed(args, "memory", vm::parse_memory),
                 .vmm = parsed(args, "vmm", vmm::parse_vmm),
                 .accel = parsed(args, "accel", vmm::parse_accel),
                 .kernel = args.value("kernel")},
       .cold = args.flag("cold"),
       .disk_size_bytes =
           parsed(args, "disk-size", [](std::string_view text) { return round_up(parse_size(text), kMiB); }),
       .drives = std::move(drives),
       .volumes = std::move(volumes),
       .disk_iops =
           parsed(args, "disk-iops", [](std::string_view text) { return parse_count(text, 0, UINT32_MAX); }),
       .disk_bytes_per_second = parsed(args, "disk-rate", parse_size),
       .network = parse_guest_network(args),
       .init = args.value("init").value_or(""),
       .links = std::move(links),
       .services = parse_services(args)});
}

int start_and_print(const Args& args, const service::Source& source, const service::StartRequest& request) {
  const auto vms = [&] {
    TerminalProgress progress;
    return args.service().start(source, request, progress);
  }();
  const std::vector<vm::VmId> ids = vms->ids();
  // The VMs are made durable before their IDs are printed. If printing fails, they are removed, because the
  // caller would not know that they exist.
  vms->keep();
  ScopeExit undo([&] { args.service().remove(ids, no_progress()); });
  for (const vm::VmId& id : ids) print_line(id.text());
  flush_output();
  undo.dismiss();
  return 0;
}

}  // namespace aenv::cli
