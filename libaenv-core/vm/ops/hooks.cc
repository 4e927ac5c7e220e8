#include "vm/ops/hooks.h"

#include <algorithm>
#include <csignal>

#include "base/text.h"
#include "base/units.h"
#include "vm/ops/supervisor_client.h"

namespace aenv::vm {
namespace {

constexpr const char* kDefaultFolder = "/etc/aenv/hooks";
constexpr std::chrono::seconds kDefaultTimeout{60};

struct Hooks {
  Path folder;
  Milliseconds timeout;
};

void serialize(Codec& codec, Hooks& hooks) {
  codec.required("folder", hooks.folder);
  codec.required("timeout_ms", hooks.timeout);
}

constexpr std::chrono::seconds kSupervisorTimeout{60};

Environment hook_environment;  // only a supervisor sets it, on the thread that also runs its hooks

void send_environment(const VmFolder& folder) try {
  tell_supervisor(folder, encode_request(SetHookEnvironment{}), Deadline::after(kSupervisorTimeout));
} catch (const Error&) {
  // The VM has just ended, or its supervisor is of release 9e763e8, which lacks this request and uses the
  // environment that it was started with.
}

// While this file exists, the stop hooks are still to be run. It holds the Hooks that the start or resume
// used.
Path pending_hooks_file(const store::Store& store, const VmId& id) {
  return VmFolder(store, id).live() / "hooks";
}

// Whether the name is that of a backup, which editors and package managers leave beside a file.
bool is_leftover(std::string_view name) {
  return name.ends_with('~') || name.ends_with(".bak") || name.find(".dpkg-") != std::string_view::npos ||
         name.find(".rpm") != std::string_view::npos;
}

std::vector<Path> programs_at(const Path& path) {
  if (!std::filesystem::is_directory(path))
    return path_exists(path) ? std::vector{path} : std::vector<Path>();
  std::vector<Path> programs;
  for (const std::string& name : list_directory(path)) {
    if (!is_leftover(name) && !std::filesystem::is_directory(path / name) &&
        ::access((path / name).c_str(), X_OK) == 0) {
      programs.push_back(path / name);
    }
  }
  return programs;
}

// Running a script with a byte order mark or CRLF line ends would fail with the misleading error that the
// file does not exist.
void refuse_windows_script(const Path& program) {
  std::string start(256, '\0');
  const UniqueFd file(::open(program.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return;
  start.resize(read_up_to(file.get(), as_mutable_bytes(start), program.native()));
  const std::string_view line = split(start, '\n').front();
  if (line.starts_with("\xEF\xBB\xBF#!") || (line.starts_with("#!") && line.ends_with('\r'))) {
    fail(ErrorCode::kFailed,
         "the hook {} has a byte order mark or CRLF line ends, and Linux runs no such script",
         program.native());
  }
}

void run_hook(const store::Store& store, const Path& program, const VmRecord& record,
              const std::string& event, std::string_view reason, Milliseconds timeout) {
  refuse_windows_script(program);
  const UniqueFd input = make_memory_file("metadata", as_bytes(metadata_of(record)));
  const UniqueFd output = make_memory_file("output");
  std::vector<std::string> environment{"AENV_STATE_DIR=" + store.root().native(),
                                       "AENV_VM_ID=" + record.id.text(), "AENV_VM_NAME=" + record.name,
                                       fmt::format("AENV_STOP_REASON={}", reason)};
  for (std::string& entry : hook_environment.entries()) {
    const std::string name = entry.substr(0, entry.find('=') + 1);
    if (std::ranges::none_of(environment, [&](const std::string& other) { return other.starts_with(name); }))
      environment.push_back(std::move(entry));
  }
  Child child({.program = program,
               .arguments = {event, record.id.text()},
               .environment = environment,
               .fds = {input.get(), output.get(), output.get()},
               .directory = "/",
               .prepare = [] { return ::setpgid(0, 0) == 0 ? 0 : errno; },
               .inherit_environment = false});
  const auto status = child.wait(Deadline::after(timeout));
  if (status == 0) return;
  if (!status) ::kill(-child.pid(), SIGKILL);
  const uint64_t size = size_of(output.get(), "a hook's output");
  std::string end(std::min(size, 4 * kKiB), '\0');
  pread_exact(output.get(), as_mutable_bytes(end), size - end.size(), "a hook's output");
  const std::string said = last_lines(end, 3);
  fail(ErrorCode::kFailed, "the hook {} {}{}{}", program.native(),
       status ? fmt::format("exited with status {}", *status) : "ran longer than hook-timeout",
       said.empty() ? "" : ": ", said);
}

std::optional<Hooks> hooks_from(const store::Settings& settings) {
  const auto folder = settings.find("hooks");
  if (folder && to_lower(trim(folder->value)) == "none") return std::nullopt;
  if (!folder && !path_exists(kDefaultFolder)) return std::nullopt;
  if (folder && !std::filesystem::is_directory(folder->value))
    fail(ErrorCode::kUsage, "{}: there is no folder '{}'", folder->origin, folder->value);
  const auto timeout = settings.find("hook-timeout");
  return Hooks{std::filesystem::absolute(folder ? folder->value : kDefaultFolder),
               timeout ? timeout->as(parse_duration) : kDefaultTimeout};
}

}  // namespace

void run_hooks(const store::Store& store, const store::Settings& settings, const VmId& id, HookEvent event) {
  const auto hooks = hooks_from(settings);
  if (!hooks) return;
  const VmRecord record = load_vm(store, id);
  write_file_atomically(pending_hooks_file(store, id), to_json_text(*hooks));
  send_environment(VmFolder(store, id));
  const std::string name = event == HookEvent::kStart ? "start" : "resume";
  for (const Path& program : programs_at(hooks->folder / name))
    run_hook(store, program, record, name, {}, hooks->timeout);
}

void cancel_stop_hooks(const store::Store& store, const VmId& id) {
  remove_tree(pending_hooks_file(store, id));
}

void set_hook_environment(Environment environment) { hook_environment = std::move(environment); }

void run_stop_hooks(const store::Store& store, const VmRecord& record, std::string_view reason,
                    Progress& progress) {
  const auto warn_on_failure = [&](const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      progress.warn(fmt::format("VM {}: {}", record.label(), error.what()));
    }
  };
  warn_on_failure([&] {
    const Path file = pending_hooks_file(store, record.id);
    const auto text = read_file_if_exists(file);
    if (!text) return;
    // The file is removed first, since a hook may itself remove the VM.
    remove_tree(file);
    const auto hooks = from_json_text<Hooks>(*text, file.native());
    for (const Path& program : programs_at(hooks.folder / "stop"))
      warn_on_failure([&] { run_hook(store, program, record, "stop", reason, hooks.timeout); });
  });
}

}  // namespace aenv::vm
