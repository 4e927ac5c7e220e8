#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>

#include "base/disk_reserve.h"
#include "base/error.h"
#include "base/file.h"
#include "base/full_disk.h"
#include "base/version.h"
#include "guest/init/boot.h"
#include "guest/init/builtins.h"
#include "guest/init/devices.h"
#include "guest/init/modules.h"
#include "guest/init/network.h"
#include "guest/init/server.h"
#include "guest/init/tree_archive.h"

namespace {

using namespace aenv;

// The agent runs at a higher priority than commands, so that a busy guest still answers.
constexpr int kNiceness = -15;

constexpr const char* kHelp = R"(Usage: aenv-guest pack PATH
       aenv-guest unpack PATH NAME

The first process of every guest, which aenv-vm puts there. On the host it does our half of `aenv-vm cp`.

Example:
  aenv-guest pack ./src | aenv-guest unpack ./copy src

The manual is aenv-guest(1).
)";

[[noreturn]] void be_init() {
  blame_full_disks_on_guest();
  try {
    guest::boot();
    guest::Network network;
    ::setpriority(PRIO_PROCESS, 0, kNiceness);
    const UniqueFd random_device = open_file("/dev/urandom", O_WRONLY);
    guest::Server::Options options{.apply_identity = [&](const agent::Hello& hello) {
      guest::apply_identity(hello, random_device.get());
      network.follow(hello);
    }};
    // The kernel passes the parameters on its command line that it does not know to init, as environment
    // variables.
    if (std::getenv("AENV_VSOCK") != nullptr) {
      options.vsock_listener = guest::listen_vsock();
    } else {
      options.port = guest::open_serial_port();
    }
    guest::Server(std::move(options)).serve();
  } catch (const std::exception& error) {
    guest::end_guest(error.what());
  }
}

// Unpacks, on the host, an archive that is being copied out of a VM. vm/ops/copy.cc runs this as `aenv-guest
// receive`.
int receive(const std::string& how, const Path& path, const std::string& name,
            const std::string& reserve_text) try {
  const DiskReserve reserve = DiskReserve::parse(reserve_text);
  if (how == "into") {
    guest::unpack_tree_into(STDIN_FILENO, path, name, reserve);
  } else if (how == "through") {
    guest::unpack_file_through(STDIN_FILENO, STDOUT_FILENO, path, reserve);
  } else {
    guest::unpack_tree(STDIN_FILENO, path, name, std::nullopt, reserve);
  }
  return 0;
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return exit_status_of(error.code());
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (::getpid() == 1 && std::string_view(argv[0]) == "/init") be_init();
  const std::string first = words.empty() ? "" : words[0];
  if (Path(argv[0]).filename() == "modprobe") return guest::run_modprobe(words);
  // With shared libraries, the module loader is a script, whose path comes as our first argument.
  if (first == guest::kModuleLoader) return guest::run_modprobe({words.begin() + 1, words.end()});
  if (first == "pack" || first == "unpack") return guest::run_builtin(words);
  if (first == "receive" && words.size() == 5) return receive(words[1], words[2], words[3], words[4]);
  if (first == "--version") return std::printf("aenv %s\n", std::string(kVersion).c_str()) < 0 ? 1 : 0;
  const bool asked = first == "--help" || first == "-h";
  std::fputs(kHelp, asked ? stdout : stderr);
  return asked ? 0 : 2;
}
