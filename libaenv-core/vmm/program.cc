#include "vmm/program.h"

#include <sys/stat.h>

#include "base/json.h"
#include "base/process.h"
#include "base/sha256.h"
#include "base/socket.h"
#include "base/text.h"
#include "vmm/qemu.h"
#include "vmm/qmp.h"
#include "vmm/version.h"

namespace aenv::vmm {
namespace {

constexpr std::chrono::seconds kProbeTimeout{30};
constexpr Release kOldestQemu{6, 0};

// The first run of digits and dots, as in "QEMU emulator version 7.2.19 (Debian ...)".
std::string ask_version(const Path& path) {
  const ProgramResult result = run_program(path, {"--version"}, Deadline::after(kProbeTimeout));
  const std::string_view line = split(result.output, '\n').front();
  const std::string_view rest = line.substr(std::min(line.find_first_of("0123456789"), line.size()));
  const std::string_view version = rest.substr(0, rest.find_first_not_of("0123456789."));
  if (result.status != 0 || version.empty())
    fail(ErrorCode::kFailed, "{} does not give its version: {}", path.native(), last_lines(result.output, 2));
  return std::string(version);
}

void ask_capabilities(Qmp& qmp, Program& program) {
  const Deadline deadline = Deadline::after(kProbeTimeout);
  const Json cpu =
      qmp.execute("query-cpu-model-expansion", {{"type", "static"}, {"model", {{"name", "max"}}}}, deadline);
  const Json transport = qmp.execute("device-list-properties", {{"typename", "virtio-mmio"}}, deadline);
  decoding("its reply", [&] {
    for (const auto& [name, value] : cpu.at("model").at("props").items()) {
      if (value == true) program.emulated_features.push_back(name);
    }
    for (const Json& property : transport) {
      if (property.at("name") == kQueueSizeProperty) program.has_queue_size_property = true;
    }
  });
}

Program ask_qemu(const Path& path) {
  Program program{path, ask_version(path)};
  if (release_of(program.version) < kOldestQemu)
    fail(ErrorCode::kFailed, "QEMU {} is too old; install {}.0 or later", program.version, kOldestQemu.first);
  auto [monitor, theirs] = make_socket_pair();
  const UniqueFd messages = make_memory_file("messages");
  const Child qemu(
      {.program = path,
       .arguments = {"-nodefaults", "-no-user-config", "-display", "none", "-machine", "none", "-accel",
                     "tcg", "-chardev", "socket,id=monitor,fd=3", "-qmp", "chardev:monitor"},
       .fds = {-1, -1, messages.get(), theirs.get()},
       .die_with_parent = true});
  theirs.reset();
  try {
    Qmp qmp(std::move(monitor));
    ask_capabilities(qmp, program);
  } catch (const Error& error) {
    const std::string said = last_lines(read_file(fd_path(messages.get())), 2);
    fail(ErrorCode::kFailed, "{} does not say what it offers: {}", path.native(),
         said.empty() ? error.what() : said);
  }
  return program;
}

}  // namespace

Program examine_program(const store::Store& store, std::string_view vmm, const Path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) fail_errno("{}", path.native());
  const Digest key = sha256(fmt::format("{} {} {} {} {}.{}", vmm, path.native(), status.st_ino,
                                        status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
  const Path memo = store.cache() / "host" / ("program-" + key.short_hex());
  // A power cut may have left it empty.
  const Json known = Json::parse(read_file_if_exists(memo).value_or(""), nullptr, false);
  if (known.is_object()) {
    return decoding(memo.native(), [&] {
      return Program{path, known.at("version"), known.at("emulated_features").get<std::vector<std::string>>(),
                     known.at("has_queue_size_property")};
    });
  }
  Program program = vmm == "qemu" ? ask_qemu(path) : Program{path, ask_version(path)};
  const Json answer{{"version", program.version},
                    {"emulated_features", program.emulated_features},
                    {"has_queue_size_property", program.has_queue_size_property}};
  make_directories(memo.parent_path());
  write_file_atomically(memo, dump_json(answer), Durability::kCrash);
  return program;
}

}  // namespace aenv::vmm
