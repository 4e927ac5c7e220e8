// Usage: fake-firecracker FOLDER [FIRECRACKER'S OPTION...]
//
// A strict stand-in for Firecracker, with the faults that its releases are known for. It prints each request.
// FOLDER holds the specification, the transcript, a file "version", and perhaps a file "fault" with one of:
//
//   die TEXT    exit in the middle of a request that holds the text
//   fail TEXT   refuse such a request after it has had its side effects
//   mute        the guest never listens

// clang-format off
#include <net/if.h>
#include <linux/if_tun.h>
// clang-format on
#include <sys/ioctl.h>

#include <csignal>
#include <cstdio>

#include "base/socket.h"
#include "fake-firecracker/guest.h"
#include "fake-firecracker/specification.h"
#include "vmm/driver/version.h"

namespace aenv::test {
namespace {

constexpr uint64_t kLowMemoryBytes = 3 * kGiB;

std::string read_line(int socket) {
  std::string line;
  char letter = 0;
  while (read_some(socket, std::as_writable_bytes(std::span(&letter, 1)), "a client") == 1 && letter != '\n')
    line += letter;
  return std::string(trim(line));
}

class Firecracker {
 public:
  Firecracker(const Path& folder, std::string version)
      : folder_(folder),
        version_(std::move(version)),
        minor_(vmm::release_of(version_).second),
        specification_(folder) {}

  [[noreturn]] void serve(const Path& path) {
    const UniqueFd listener = listen_unix(path);
    for (UniqueFd client;;) {
      const bool live = started_ && !paused_ && !vsock_hung_;
      std::vector<pollfd> fds{{client ? client.get() : listener.get(), POLLIN, 0},
                              {live ? vsock_.get() : -1, POLLIN, 0},
                              {live ? link_.get() : -1, POLLIN, 0}};
      poll_until(fds, Deadline::never());
      if (fds[2].revents != 0) serve_link();
      if (fds[1].revents != 0) accept_vsock();
      if (fds[0].revents != 0 && !client) {
        client = accept_client(listener.get());
      } else if (fds[0].revents != 0 && !serve_request(client.get())) {
        client.reset();
      }
    }
  }

 private:
  [[nodiscard]] bool has_fault(const std::string& kind, std::string_view request = {}) const {
    const std::string fault = read_file_if_exists(folder_ / "fault").value_or("");
    return fault.starts_with(kind) && request.find(trim(fault.substr(kind.size()))) != std::string::npos;
  }

  bool serve_request(int client) {
    const std::string first = read_line(client);
    const auto words = split(first, ' ');
    if (words.size() != 3 || words[2] != "HTTP/1.1") return false;
    std::string text;
    for (std::string line; !(line = to_lower(read_line(client))).empty();) {
      if (line.starts_with("content-length:")) text.resize(std::stoul(line.substr(line.find(':') + 1)));
    }
    read_up_to(client, as_mutable_bytes(text), "a client");
    const std::string method(words[0]), path(words[1]), request = fmt::format("{} {} {}", method, path, text);
    write_all(STDOUT_FILENO, as_bytes(request + "\n"), "the log");
    if (has_fault("die", request)) ::_exit(1);
    failing_ = has_fault("fail", request);

    int status = 400;
    Json reply;
    try {
      const Json body = text.empty() ? Json() : parse_json(text, "the body");
      specification_.check(method, path, body, started_);
      reply = carry_out(method, path, body);
      if (failing_) fail(ErrorCode::kFailed, "as the test asked");
      status = reply.is_null() ? 204 : 200;
    } catch (const Error& error) {
      reply = {{"fault_message", error.what()}};
    }
    text = status == 204 ? "" : dump_json(reply);
    const std::string length = status == 204 ? "" : fmt::format("Content-Length: {}\r\n", text.size());
    write_all(client, as_bytes(fmt::format("HTTP/1.1 {} \r\n{}\r\n{}", status, length, text)), "a client");
    if (status == 400 && loading_) ::_exit(1);
    loading_ = false;
    return true;
  }

  Json carry_out(const std::string& method, const std::string& path, const Json& body) {
    if (method == "GET" && path == "/") {
      return {{"id", "anonymous-instance"},
              {"app_name", "Firecracker"},
              {"vmm_version", version_},
              {"state", !started_ ? "Not started"
                        : paused_ ? "Paused"
                                  : "Running"}};
    }
    if (method == "GET") fail(ErrorCode::kFailed, "the stand-in does not keep {}", path);
    if (path == "/actions") {
      boot();
    } else if (path == "/vm") {
      set_paused(body.at("state") == "Paused");
    } else if (path == "/snapshot/create") {
      create(body);
    } else if (path == "/snapshot/load") {
      load(body);
    } else {
      attach(path, body);
      configuration_[path].merge_patch(body);
    }
    return {};
  }

  void attach(const std::string& path, const Json& body) {
    if (body.contains("free_page_reporting") && minor_ < 14)
      specification_.refuse("unknown field `free_page_reporting`");
    for (const char* key : {"kernel_image_path", "initrd_path"}) {
      if (body.contains(key) && ::access(body.value(key, "").c_str(), R_OK) != 0)
        specification_.refuse("kernel file cannot be opened");
    }
    if (body.contains("path_on_host")) {
      UniqueFd disk = open_file(body.value("path_on_host", ""), O_RDWR);
      if (path == "/drives/disk0") guest_.disk = std::move(disk);
    }
    if (body.contains("host_dev_name")) {
      ifreq request{};
      body.value("host_dev_name", "").copy(request.ifr_name, IFNAMSIZ - 1);
      request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
      guest_.tap = open_file("/dev/net/tun", O_RDWR);
      if (::ioctl(guest_.tap.get(), TUNSETIFF, &request) != 0)
        specification_.refuse("Open tap device failed");
    }
    if (path == "/vsock") {
      if (path_exists(body.value("uds_path", ""))) specification_.refuse("Address already in use");
      vsock_ = listen_unix(body.value("uds_path", ""));
    }
  }

  [[nodiscard]] uint64_t memory_bytes() const {
    return configuration_.at("/machine-config").at("mem_size_mib").get<uint64_t>() * kMiB;
  }

  void boot() {
    if (started_) specification_.refuse("not supported after starting");
    if (!configuration_.contains("/boot-source")) specification_.refuse("without kernel configuration");
    const std::string options = configuration_["/boot-source"].value("boot_args", "");
    agent_listens_ = options.find("AENV_VSOCK=") != std::string::npos && !has_fault("mute");
    tracking_ = configuration_["/machine-config"].value("track_dirty_pages", false);
    guest_.map_memory(memory_bytes(), -1);
    started_ = true;
  }

  void set_paused(bool paused) {
    if (!started_) specification_.refuse("not supported before starting");
    if (paused_ && !paused) vsock_hung_ = minor_ == 16 && !vsock_was_reset_;
    if (!paused) vsock_was_reset_ = false;
    paused_ = paused;
  }

  // The host's side of the connection is not told.
  void reset_vsock() {
    lost_links_.push_back(std::move(link_));
    vsock_was_reset_ = true;
    lose_next_link_ = minor_ < 16;
  }

  // To be quick, a full snapshot leaves out the pages that were never touched.
  void create(const Json& body) {
    if (!paused_) specification_.refuse("unavailable while running");
    reset_vsock();
    const bool diff = body.value("snapshot_type", "Full") == "Diff";
    if (diff && !tracking_) fail(ErrorCode::kFailed, "a diff without tracking would lose swapped pages");
    const std::set<uint64_t> dirty = std::exchange(guest_.dirty, {});
    if (failing_) return;
    const Json state{{"minor", minor_}, {"configuration", configuration_}, {"touched", guest_.touched}};
    write_all(open_file(body.value("snapshot_path", ""), O_WRONLY | O_CREAT | O_TRUNC).get(),
              as_bytes(dump_json(state)), "the state");
    const UniqueFd file = open_file(body.value("mem_file_path", ""), O_WRONLY | O_CREAT);
    if (::ftruncate(file.get(), static_cast<off_t>(memory_bytes())) != 0)
      specification_.refuse("Cannot perform truncate");
    for (const uint64_t offset : diff ? dirty : guest_.touched) {
      const bool misplaced = diff && minor_ < 15 && offset >= kLowMemoryBytes;
      pwrite_all(file.get(), as_bytes({guest_.memory + offset, vmm::kPageBytes}),
                 misplaced ? offset - kLowMemoryBytes : offset, "memory");
    }
  }

  void load(const Json& body) {
    if (!configuration_.is_null()) specification_.refuse("after configuring boot-specific");
    if (minor_ < 16 && (body.contains("vsock_override") || body.contains("clock_realtime")))
      specification_.refuse("unknown field `drive_overrides`");
    loading_ = true;
    const auto text = read_file_if_exists(body.value("snapshot_path", ""));
    if (!text) specification_.refuse("Failed to open snapshot file");
    const Json state = Json::parse(*text, nullptr, false);
    if (state.is_discarded() || state.at("minor") != minor_) specification_.refuse("bitcode error");
    configuration_ = state.at("configuration");
    state.at("touched").get_to(guest_.touched);
    const Path path = body.at("mem_backend").value("backend_path", "");
    const UniqueFd file = open_file(path, O_RDONLY);
    if (size_of(path) < memory_bytes() || (minor_ >= 14 && std::filesystem::is_block_file(path)))
      specification_.refuse("Total sum of memory regions");
    guest_.map_memory(memory_bytes(), file.get());
    for (const auto& device : configuration_.items()) {
      if (device.key() != "/boot-source") attach(device.key(), device.value());
    }
    reset_vsock();
    tracking_ = body.value("track_dirty_pages", false);
    started_ = paused_ = agent_listens_ = true;
    if (body.value("resume_vm", false)) set_paused(false);
  }

  void accept_vsock() {
    UniqueFd link = accept_client(vsock_.get());
    if (read_line(link.get()) != fmt::format("CONNECT {}", agent::kVsockPort) || !agent_listens_) return;
    constexpr std::string_view kGreeting = "OK 1073741824\n";
    if (::write(link.get(), kGreeting.data(), kGreeting.size()) < 0) return;
    if (std::exchange(lose_next_link_, false)) return lost_links_.push_back(std::move(link));
    link_ = std::move(link);
    reader_ = {};
  }

  void serve_link() {
    if (!reader_.read_from(link_.get())) return link_.reset();
    agent::FrameWriter writer;
    while (const auto frame = reader_.next()) guest_.receive(*frame, writer);
    writer.write_to(link_.get());
  }

  const Path folder_;
  const std::string version_;
  const uint64_t minor_;
  const Specification specification_;
  Json configuration_;  // each resource's body, by its path
  Guest guest_;
  UniqueFd vsock_, link_;
  std::vector<UniqueFd> lost_links_;
  agent::FrameReader reader_;
  bool started_ = false, paused_ = false, tracking_ = false, loading_ = false, failing_ = false;
  bool agent_listens_ = false, vsock_was_reset_ = false, vsock_hung_ = false, lose_next_link_ = false;
};

}  // namespace
}  // namespace aenv::test

int main(int argc, char** argv) try {
  using namespace aenv;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string version(trim(read_file(Path(words.at(0)) / "version")));
  if (words.at(1) == "--version") return std::printf("Firecracker v%s\n\n", version.c_str()) < 0 ? 1 : 0;
  if (words.at(1) != "--api-sock") fail(ErrorCode::kUsage, "expected --api-sock");
  std::signal(SIGPIPE, SIG_IGN);
  test::Firecracker(words.at(0), version).serve(words.at(2));
} catch (const std::exception& error) {
  std::fprintf(stderr, "fake-firecracker: %s\n", error.what());
  return 1;
}
