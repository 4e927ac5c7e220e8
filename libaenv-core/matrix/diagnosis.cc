#include "matrix/diagnosis.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "matrix/guest_reader.h"
#include "matrix/log_text.h"
#include "net/denials.h"

namespace aenv::matrix {
namespace {

// For all that is asked of one guest, which may have hung.
constexpr std::chrono::seconds kDiagnosisTimeout{20};
constexpr uint64_t kMaxDiagnosisBytes = 64 * kMiB;
constexpr size_t kMaxListedItems = 10;
constexpr size_t kMaxServiceCommands = 16;
constexpr size_t kMaxShownCommandBytes = 200;
constexpr size_t kMaxRefusalBytes = 1000;

std::string list_some(std::vector<std::string> items) {
  const size_t count = items.size();
  items.resize(std::min(count, kMaxListedItems));
  return join(items, ", ") + (count > items.size() ? fmt::format(" and {} more", count - items.size()) : "");
}

// Examines one VM: the cell's own if `service_name` is empty, and otherwise that of a service.
class Examination final : Progress {
 public:
  Examination(service::VmService& service, vm::VmId id, const std::string& service_name, const Path& folder,
              const SecretMask& mask, std::stop_token stop, CellResult& result)
      : service_(service),
        id_(std::move(id)),
        name_(service_name),
        folder_(folder),
        mask_(mask),
        stop_(std::move(stop)),
        result_(result) {}

  void run() {
    std::optional<service::VmInfo> info;
    attempt("the VM's state", [&] { info = service_.describe_vm(id_); });
    if (!info) return;
    if (!name_.empty() && (info->state == vm::VmState::kFailed || info->state == vm::VmState::kLost))
      add_cause(Cause::Kind::kVmDied, "the VM died" + (info->failure.empty() ? "" : ": " + info->failure));
    if (info->state == vm::VmState::kRunning) attempt("the service's log", [&] { examine_commands(); });
    if (info->state == vm::VmState::kRunning && guest_answers_)
      attempt("the journal", [&] { examine_systemd(); });
    // The console names each refusal with its reason, and this call waits until the latest are there.
    if (info->state == vm::VmState::kRunning)
      attempt("the log of refusals", [&] { service_.flush_denials(id_); });
    attempt("the console", [&] { examine_console(*info); });
  }

 private:
  // A session waits for as long as output comes, so the limits are checked as it comes.
  void advance(uint64_t amount) override {
    read_bytes_ += amount;
    if (read_bytes_ > kMaxDiagnosisBytes)
      fail(ErrorCode::kDamaged, "the logs have more than {} MiB", kMaxDiagnosisBytes / kMiB);
    if (deadline_.passed() || stop_.stop_requested()) fail(ErrorCode::kNoAnswer, "the guest is too slow");
  }

  [[nodiscard]] std::string about_vm(std::string_view text) const {
    return fmt::format("{}{}", name_.empty() ? "" : "service " + name_ + ": ", text);
  }

  void attempt(std::string_view what, const std::function<void()>& step) {
    try {
      if (!stop_.stop_requested()) step();
    } catch (const Error& error) {
      result_.notes.push_back(about_vm(fmt::format("{} was not read: {}", what, error.what())));
    }
  }

  void add_cause(Cause::Kind kind, std::string_view text) {
    result_.causes.push_back({kind, about_vm(text)});
  }

  void save(std::string_view stem, std::string_view title, std::string_view text) {
    const Path path = folder_ / fmt::format("{}{}{}.log", stem, name_.empty() ? "" : "-", name_);
    write_file_atomically(path, mask_output(text, mask_), Durability::kCrash);
    result_.other_logs.push_back({fmt::format("{}{}{}", title, name_.empty() ? "" : " of ", name_), path});
  }

  void examine_console(const service::VmInfo& info) {
    const std::string console = mask_output(service_.read_console(id_), mask_);
    if (const std::vector<std::string> victims = oom_victims(console); !victims.empty()) {
      add_cause(Cause::Kind::kOutOfMemory,
                fmt::format("out of memory: the kernel killed {}; the VM has {} MiB", list_some(victims),
                            info.machine.memory_bytes / kMiB));
    }
    const std::vector<std::string> refusals = refusals_in(console);
    for (size_t i = 0; i < std::min(refusals.size(), kMaxListedItems); ++i)
      add_cause(Cause::Kind::kRefusedConnection, "refused " + refusals[i]);
    save("console", "console", console);
  }

  // A template's start command is a detached command, and so is whatever was started with `exec -d` in a VM
  // that is forked.
  void examine_commands() {
    std::vector<agent::Listed> commands = agent::list_commands(service_.connector_for(id_)(), deadline_);
    guest_answers_ = true;
    std::erase_if(commands,
                  [](const agent::Listed& command) { return !command.detached || command.builtin; });
    commands.resize(std::min(commands.size(), kMaxServiceCommands));
    std::string log;
    for (const agent::Listed& command : commands) {
      const std::string words = mask_.hide(join(command.argv, " ")).substr(0, kMaxShownCommandBytes);
      if (command.exited && command.exit.status != 0) {
        add_cause(Cause::Kind::kServiceEnded,
                  fmt::format("the background command '{}' has ended with exit status {}", words,
                              command.exit.status));
      }
      if (commands.size() > 1) log += fmt::format("{}==> {} <==\n", log.empty() ? "" : "\n", words);
      log += GuestReader(service_.connector_for(id_), *this, deadline_).read_log(command.command);
    }
    if (!commands.empty()) save("service", "service log", log);
  }

  void examine_systemd() {
    GuestReader reader(service_.connector_for(id_), *this, deadline_);
    try {
      if (!reader.is_folder("/run/systemd/system")) return;  // the test of sd_booted(3)
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
      return;
    }
    save("journal", "journal", reader.run({"journalctl", "--boot", "--no-pager", "--lines=2000"}));
    const std::string table = reader.run({"systemctl", "--failed", "--plain", "--no-legend", "--full"});
    std::vector<std::string> units;
    for (const std::string_view row : split(table, '\n')) {
      if (!row.empty()) units.emplace_back(row.substr(0, std::min(row.find(' '), kMaxShownCommandBytes)));
    }
    if (!units.empty())
      add_cause(Cause::Kind::kServiceEnded, "systemd has failed units: " + list_some(units));
  }

  service::VmService& service_;
  const vm::VmId id_;
  const std::string name_;
  const Path& folder_;
  const SecretMask& mask_;
  const std::stop_token stop_;
  CellResult& result_;
  bool guest_answers_ = false;
  const Deadline deadline_ = Deadline::after(kDiagnosisTimeout);
  uint64_t read_bytes_ = 0;
};

}  // namespace

std::vector<std::string> oom_victims(std::string_view console) {
  // The line begins "Out of memory", or "Memory cgroup out of memory" in a container.
  constexpr std::string_view kMark = ": Killed process ";
  std::vector<std::string> victims;
  for (const std::string_view line : split(console, '\n')) {
    const size_t mark = line.find(kMark);
    if (mark == std::string_view::npos || line.substr(0, mark).find("ut of memory") == std::string_view::npos)
      continue;
    const std::string_view rest = line.substr(mark + kMark.size(), 64);
    const size_t open = rest.find(" (");
    const size_t close = rest.find(") total-vm");
    if (open < close && close != std::string_view::npos)
      victims.push_back(
          fmt::format("{} (PID {})", rest.substr(open + 2, close - open - 2), rest.substr(0, open)));
  }
  return victims;
}

std::vector<std::string> refusals_in(std::string_view console) {
  std::vector<std::string> refusals;
  std::set<std::string_view> seen;
  const std::vector<std::string_view> lines = split(console, '\n');
  for (auto next = lines.rbegin(); next != lines.rend(); ++next) {
    const std::string_view line = *next;
    // The guest may have been in the middle of a line.
    const size_t mark = line.find(net::kRefusalPrefix);
    if (mark == std::string_view::npos) continue;
    const std::string_view refusal = line.substr(mark + net::kRefusalPrefix.size(), kMaxRefusalBytes);
    if (seen.insert(refusal).second) refusals.emplace_back(refusal);
  }
  return refusals;
}

void diagnose(service::VmService& service, const service::VmInfo& vm, const Path& folder,
              const SecretMask& mask, const std::stop_token& stop, CellResult& result) {
  const auto known = static_cast<ptrdiff_t>(result.causes.size());
  Examination(service, vm.id, "", folder, mask, stop, result).run();
  for (const vm::Link& link : vm.links) {
    const auto id = vm::VmId::parse(link.vm);
    if (link.is_service && id) Examination(service, *id, link.name, folder, mask, stop, result).run();
  }
  // A lack of memory comes first, since it often is why a service has ended.
  std::stable_partition(result.causes.begin() + known, result.causes.end(),
                        [](const Cause& cause) { return cause.kind == Cause::Kind::kOutOfMemory; });
}

}  // namespace aenv::matrix
