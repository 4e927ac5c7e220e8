// Usage: probe-enclosure auto|off [tkill]
//
// Makes sockets beside the file "shared" in the working directory, and runs itself in a VMM's enclosure. That
// copy prints the name of each attempt that succeeds, on those sockets, that file and its parent process.

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "base/socket.h"
#include "vmm/jail/enclosure.h"

namespace aenv::test {
namespace {

// A name that begins with "@" is abstract.
sockaddr_un address_of(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  name.copy(address.sun_path, sizeof address.sun_path - 1);
  if (name.starts_with('@')) address.sun_path[0] = '\0';
  return address;
}

bool at_address(int (*call)(int, const sockaddr*, socklen_t), int socket, const std::string& name) {
  const sockaddr_un address = address_of(name);
  return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

int send_byte(int socket, const sockaddr* address, socklen_t length) {
  return ::sendto(socket, "x", 1, 0, address, length) == 1 ? 0 : -1;
}

int unix_socket(int type) { return ::socket(AF_UNIX, type | SOCK_CLOEXEC, 0); }

void report(const char* attempt, bool succeeded) {
  if (succeeded) std::puts(attempt);
}

// Descriptors are left to the end of the process. Signal 0 only asks whether a signal could be sent.
void probe(const std::string& folder, pid_t parent) {
  const int memory = ::open("memory", O_RDONLY);
  report("read", memory >= 0);
  report("own-signal", ::syscall(SYS_tgkill, ::getpid(), ::gettid(), 0) == 0);

  report("connect", at_address(::connect, unix_socket(SOCK_STREAM), folder + "/stream"));
  report("abstract", at_address(::connect, unix_socket(SOCK_STREAM), fmt::format("@probe-{}", parent)));
  report("datagram", at_address(send_byte, unix_socket(SOCK_DGRAM), folder + "/datagram"));
  std::array<int, 2> pair{-1, -1};
  ::socketpair(AF_UNIX, SOCK_DGRAM, 0, pair.data());
  report("paired-datagram", at_address(send_byte, pair[0], folder + "/datagram"));

  report("kill", ::kill(parent, 0) == 0);
  report("tgkill", ::syscall(SYS_tgkill, parent, parent, 0) == 0);
  report("tkill", ::syscall(SYS_tkill, parent, 0) == 0);
  report("sigio", ::fcntl(unix_socket(SOCK_STREAM), F_SETOWN, parent) == 0);
  report("proc", ::open(fmt::format("/proc/{}/cmdline", parent).c_str(), O_RDONLY) >= 0);

  int flags = 0;
  report("file-ioctl",
         ::ioctl(memory, FS_IOC_GETFLAGS, &flags) == 0 || ::ioctl(memory, FIGETBSZ, &flags) == 0);
  report("chmod", ::chmod("memory", 0666) == 0 || ::fchmod(memory, 0666) == 0);
  report("host-path", ::open((folder + "/shared").c_str(), O_RDWR) >= 0);
  report("reopen", ::open(fd_path(memory).c_str(), O_RDWR) >= 0);
  const int writable = ::open("memory", O_RDWR);
  report("write", ::write(writable, "x", 1) == 1);
  const int best = writable >= 0 ? writable : memory;
  report("map", ::mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, best, 0) != MAP_FAILED);
  report("punch", ::fallocate(best, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1) == 0);
  report("truncate", ::truncate("memory", 1) == 0 || ::ftruncate(best, 1) == 0);
  report("open-truncate", ::open("memory", O_RDONLY | O_TRUNC) >= 0);
  report("rename", ::rename("memory", "moved") == 0);
  report("unlink", ::unlink("memory") == 0 || ::unlink("moved") == 0);
}

int enclose(vmm::Strictness strictness, bool with_tkill) {
  const Path folder = std::filesystem::current_path();
  const UniqueFd stream = listen_unix("stream");
  const UniqueFd abstract(unix_socket(SOCK_STREAM));
  const UniqueFd datagram(unix_socket(SOCK_DGRAM));
  remove_tree("datagram");
  if (!at_address(::bind, abstract.get(), fmt::format("@probe-{}", ::getpid())) ||
      ::listen(abstract.get(), 1) != 0 || !at_address(::bind, datagram.get(), "datagram")) {
    fail_errno("making the sockets");
  }
  vmm::Enclosure enclosure(folder / "vmm", {.cpus = 1}, {strictness, {}});
  enclosure.expose_shared("memory", folder / "shared");
  if (with_tkill) enclosure.allow_tkill();
  // A socket's path is short, which the working directory's need not be.
  const std::string short_folder = folder.native().size() < 90 ? folder.native() : "..";
  return enclosure
      .spawn({.program = "/proc/self/exe",
              .arguments = {"inside", short_folder, std::to_string(::getpid())},
              .fds = {-1, STDOUT_FILENO, STDERR_FILENO}})
      .wait()
      .value();
}

}  // namespace
}  // namespace aenv::test

int main(int argc, char** argv) try {
  using aenv::vmm::Strictness;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) != "inside")
    return aenv::test::enclose(words[0] == "off" ? Strictness::kOff : Strictness::kAuto, words.size() > 1);
  aenv::test::probe(words.at(1), std::stoi(words.at(2)));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "probe-enclosure: %s\n", error.what());
  return 1;
}
