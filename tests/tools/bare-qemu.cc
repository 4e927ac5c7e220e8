// The benchmark's peer: QEMU saving and restoring a guest by its own means, on the machine that aenv builds
// and with the same agent to run commands. The working directory holds its files.
//
//   bare-qemu save QCOW2 SAVES -- SETUP CHANGE
//       Boots and runs the shell text SETUP. Then, SAVES times, runs CHANGE and saves everything to "state",
//       and prints the pause in milliseconds.
//   bare-qemu restore QCOW2 HOLD -- CMD...
//       Restores "state" and runs CMD. Prints the milliseconds that took, and QEMU's PID. With HOLD=1 it
//       stays, and for each line on stdin runs CMD again and prints how long the guest took.
//   bare-qemu floor QCOW2 HOLD -- CMD...
//       The same from the files "devices" and "memory", mapped privately.

#include <csignal>
#include <cstdio>

#include "base/json.h"
#include "base/socket.h"
#include "guest/protocol/session.h"
#include "image/kernel/kernel.h"
#include "storage/store/store.h"
#include "vmm/driver/boot.h"
#include "vmm/host/host.h"
#include "vmm/qemu/qemu.h"
#include "vmm/qemu/qmp.h"

using namespace aenv;

namespace {

enum { kAgentFd = 3, kMonitorFd, kStateFd };

Deadline soon() { return Deadline::after(std::chrono::minutes(5)); }

class Guest {
 public:
  Guest(const vmm::Platform& platform, const std::string& disk, const std::vector<std::string>& extra,
        int state) {
    std::vector<std::string> options = vmm::qemu_machine_options(platform.program, platform.machine, {});
    for (std::string& option : options) {
      if (option.starts_with("node-name=disk0,"))
        option = "node-name=disk0,driver=qcow2,file.driver=file,file.filename=" + disk;
    }
    options.insert(options.end(), {"-chardev", "null,id=console", "-chardev", "socket,id=agent,fd=3",
                                   "-chardev", "socket,id=monitor,fd=4", "-qmp", "chardev:monitor", "-S"});
    options.insert(options.end(), extra.begin(), extra.end());
    auto [agent, their_agent] = make_socket_pair();
    auto [monitor, their_monitor] = make_socket_pair();
    process_.emplace(SpawnOptions{.program = platform.program.path,
                                  .arguments = options,
                                  .fds = {-1, -1, -1, their_agent.get(), their_monitor.get(), state},
                                  .die_with_parent = true});
    agent_ = std::move(agent);
    monitor_ = monitor.get();
    qmp_.emplace(std::move(monitor));
    const Json events{{"capability", "events"}, {"state", true}};
    qmp_->post("migrate-set-capabilities", {{"capabilities", Json::array({events})}}, soon());
    qmp_->post("migrate-set-parameters", {{"max-bandwidth", int64_t{1} << 40}}, soon());
  }

  void execute(std::string_view command, const Json& arguments = {}) {
    qmp_->execute(command, arguments, soon());
  }
  void give_file(const std::string& name) {
    const UniqueFd file = open_file(name, O_WRONLY | O_CREAT);
    const int fd = file.get();
    send_all(monitor_, as_bytes(dump_json({{"execute", "getfd"}, {"arguments", {{"fdname", name}}}})), "QEMU",
             soon(), {&fd, 1});
  }
  void migrate(std::string_view command, const std::string& fd) {
    execute(command, {{"uri", "fd:" + fd}});
    qmp_->await_migration(soon());
  }

  // Until the agent answers. An empty greeting has it do nothing but thaw.
  void ask(agent::FrameType type, std::string_view payload = {},
           agent::FrameType awaited = agent::FrameType::kAnswer) {
    agent::FrameWriter writer;
    writer.add({type, ++channel_, payload});
    writer.write_to(agent_.get());
    for (;;) {
      while (const auto frame = reader_.next()) {
        const bool failed = frame->type == agent::FrameType::kFailure ||
                            (frame->type == agent::FrameType::kExit &&
                             agent::decode<agent::Exit>(frame->payload).status != 0);
        if (failed) fail(ErrorCode::kFailed, "the command failed in the guest");
        if (frame->type == awaited && frame->channel == channel_) return;
      }
      if (!wait_readable(agent_.get(), soon()) || !reader_.read_from(agent_.get()))
        fail(ErrorCode::kFailed, "the guest stopped");
    }
  }
  void run(const std::vector<std::string>& argv) {
    ask(agent::FrameType::kRun, encode(agent::Run{.argv = argv}), agent::FrameType::kExit);
  }
  [[nodiscard]] pid_t pid() const { return process_->pid(); }

 private:
  std::optional<Child> process_;
  UniqueFd agent_;
  int monitor_ = -1;
  std::optional<vmm::Qmp> qmp_;
  agent::FrameReader reader_;
  agent::ChannelId channel_ = 0;
};

const std::string kPlainMemory = "memory-backend-ram,id=ram,size=1G";

void save(const vmm::Platform& platform, const std::vector<std::string>& words) {
  const kernel::Kernel kernel =
      kernel::load(find_program("aenv-guest").value().parent_path() / "../libexec/aenv/kernel");
  write_file_atomically("initramfs", vmm::make_initramfs(find_program("aenv-guest").value(), kernel.modules));
  Guest guest(platform, words.at(1),
              {"-object", kPlainMemory, "-kernel", kernel.image, "-initrd", "initramfs", "-append",
               vmm::kernel_command_line(platform.machine)},
              -1);
  guest.execute("cont");
  guest.ask(agent::FrameType::kHello);
  guest.run({"sh", "-c", words.at(4)});
  for (int round = std::stoi(words.at(2)); round > 0; --round) {
    guest.run({"sh", "-c", words.at(5)});
    guest.run({"sync"});
    remove_tree("state");
    guest.give_file("state");
    guest.ask(agent::FrameType::kFreeze);
    const auto stopped = Clock::now();
    guest.execute("stop");
    guest.migrate("migrate", "state");
    if (round > 1) guest.execute("cont");
    std::printf("%.3f\n", milliseconds_since(stopped));
    if (round > 1) guest.ask(agent::FrameType::kHello);
  }
  guest.execute("xen-save-devices-state", {{"filename", "devices"}, {"live", false}});
  guest.execute("pmemsave", {{"val", 0}, {"size", kGiB}, {"filename", "memory"}});
}

void restore(const vmm::Platform& platform, const std::vector<std::string>& words) {
  const bool floor = words.at(0) == "floor";
  const auto began = Clock::now();
  const UniqueFd state = open_file(floor ? "devices" : "state", O_RDONLY);
  Guest guest(
      platform, words.at(1),
      {"-object", floor ? "memory-backend-file,id=ram,size=1G,mem-path=memory,share=off" : kPlainMemory,
       "-incoming", "defer"},
      state.get());
  guest.migrate("migrate-incoming", std::to_string(kStateFd));
  guest.execute("cont");
  guest.ask(agent::FrameType::kHello);
  guest.run({words.begin() + 4, words.end()});
  std::printf("%.3f %d\n", milliseconds_since(began), guest.pid());
  std::fflush(stdout);
  if (words.at(2) != "1") return;
  for (int letter = 0; (letter = std::getchar()) != EOF;) {
    if (letter != '\n') continue;
    const auto asked = Clock::now();
    guest.run({words.begin() + 4, words.end()});
    std::printf("%.3f\n", milliseconds_since(asked));
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::signal(SIGPIPE, SIG_IGN);
  const std::vector<std::string> words(argv + 1, argv + argc);
  const store::Store store = store::Store::open(store::Store::locate({}));
  const store::Settings settings = store::Settings::load(store);
  const vmm::Platform platform =
      vmm::Host(store, settings)
          .choose({std::string(vmm::kQemuDriver.name), vmm::Preference::from(settings).accel}, 1, kGiB);
  words.at(0) == "save" ? save(platform, words) : restore(platform, words);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bare-qemu: %s\n", error.what());
  return 1;
}
