#include "cli/copy_options.h"

#include <sys/stat.h>

#include "base/text.h"
#include "cli/vm_options.h"

namespace aenv::cli {
namespace {

// What this command writes to by itself. The state directory also has keys and sockets.
std::vector<Path> own_paths(const Args& args) {
  std::vector<Path> paths;
  try {
    paths.push_back(store::Store::locate(args.value("state-dir")));
  } catch (const Error&) {
    // A client of a server needs no state directory, nor a home to have one in.
  }
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(fd_path(fd), ignored))
      paths.push_back(std::filesystem::read_symlink(fd_path(fd), ignored));
  }
  return paths;
}

service::CopyRequest parse_copy(const Args& args, const std::string& text,
                                const std::vector<Path>& left_out) {
  const size_t colon = text.rfind(":/");
  if (colon == std::string::npos || colon == 0) {
    fail(ErrorCode::kUsage,
         "--copy takes HOST:GUEST, where GUEST is an absolute path, as in .:/src; '{}' is not that",
         printable(text));
  }
  const Path host_path = text.substr(0, colon);
  if (struct stat status{}; ::stat(host_path.c_str(), &status) != 0) {
    const int error = errno;
    throw system_error(error, "--copy: " + printable(host_path.native()));
  }
  // A matrix leaves its logs in these folders by default.
  std::vector<std::string> patterns = parse_exclusions(args, host_path).patterns();
  patterns.insert(patterns.end(), {"aenv-results/", "aenv-results-[0-9]*/"});
  const size_t start = std::min(text.find_first_not_of('/', colon + 1), text.size());
  return {host_path, (Path("/") / text.substr(start)).lexically_normal(),
          vm::exclusions_for(host_path, std::move(patterns), left_out)};
}

// Parses "VM:PATH" or a path on the host. A word that begins with "/" or "." is always on the host. A VM's
// name may contain colons and slashes, so each colon is tried as the separator.
vm::Place parse_place(service::VmService& service, const std::string& word) {
  const size_t first = word.find(':');
  if (first == std::string::npos || word.front() == '/' || word.front() == '.') return {.path = word};
  for (size_t colon = first; colon != std::string::npos; colon = word.find(':', colon + 1)) {
    if (const auto id = service.find_vm(word.substr(0, colon))) {
      return {service.reach(*id), colon + 1 == word.size() ? "." : word.substr(colon + 1)};
    }
  }
  if (word.find('/') < first || path_exists(word)) return {.path = word};
  return {service.reach(service.resolve_vm(word.substr(0, first))), {}};
}

std::vector<std::string> with_colons(std::vector<std::string> words) {
  for (std::string& word : words) word += ":";
  return words;
}

}  // namespace

Option exclude_option() {
  return {"--exclude", "PATTERN", "leave out what matches, as in a .gitignore; may be repeated"};
}

std::vector<Option> copy_options() {
  return {{"--copy", "HOST:GUEST", "put a file, or a folder's contents, at GUEST; may be repeated", kFiles},
          exclude_option()};
}

guest::Exclusions parse_exclusions(const Args& args, const std::optional<Path>& host_path) {
  if (!host_path) return guest::Exclusions(args.values("exclude"));
  return vm::exclusions_for(*host_path, args.values("exclude"), own_paths(args));
}

std::shared_ptr<service::HostCopies> parse_copies(const Args& args, const std::vector<Path>& left_out) {
  std::vector<service::CopyRequest> requests;
  for (const std::string& text : args.values("copy")) requests.push_back(parse_copy(args, text, left_out));
  if (requests.empty() && args.flag("exclude")) fail(ErrorCode::kUsage, "--exclude needs --copy");
  if (requests.empty()) return nullptr;
  return std::make_shared<service::HostCopies>(std::move(requests), args.value("user").value_or(""));
}

CopyEnds parse_copy_ends(const Args& args) {
  const std::string source = args.operand("SRC");
  const std::string destination = args.operand("DST");
  if (source.empty() || destination.empty()) fail(ErrorCode::kUsage, "a path is empty");
  CopyEnds ends{parse_place(args.service(), source), parse_place(args.service(), destination)};
  if (!ends.source.vm && !ends.destination.vm)
    fail(ErrorCode::kUsage, "neither path is in a VM; write one as VM:PATH");
  if (!ends.destination.vm && args.flag("user")) fail(ErrorCode::kUsage, "--user is for copying into a VM");
  // A remote command has no state directory, so its settings come only from the environment.
  ends.reserve = DiskReserve::from(args.is_remote() ? store::Settings() : args.settings());
  return ends;
}

Completion complete_places() {
  return {
      .files = true,
      .from_store = [](const store::Store& store) { return with_colons(complete_vms().from_store(store)); },
      .from_server = [] { return with_colons(complete_vms().from_server()); }};
}

}  // namespace aenv::cli
