#include "cli/command.h"

#include <csignal>

#include "cli/completion.h"
#include "cli/output.h"
#include "cli/parser.h"
#include "cli/remote.h"
#include "client/login.h"

namespace aenv::cli {
namespace {

// Opens /dev/null in place of any closed standard stream, so that a file opened later cannot get descriptor
// 0, 1 or 2. The substitute for stdout is read-only, so writing to a closed stdout still fails.
void occupy_closed_streams() {
  for (int fd = 0; fd <= 2; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", fd == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

std::optional<std::string> Args::value(std::string_view key) const {
  const auto found = words_.find(key);
  if (found == words_.end() || found->second.empty()) return std::nullopt;
  return found->second.back();
}

std::vector<std::string> Args::values(std::string_view key) const {
  const auto found = words_.find(key);
  return found == words_.end() ? std::vector<std::string>() : found->second;
}

std::optional<store::Setting> Args::option(std::string_view key) const {
  const auto given = value(key);
  if (!given) return std::nullopt;
  return store::Setting{*given, fmt::format("--{}", key)};
}

std::optional<store::Setting> Args::setting(std::string_view key) const {
  return flag(key) ? option(key) : settings().find(key);
}

const store::Store& Args::store() const {
  if (store_) return *store_;
  if (is_remote_) refuse_remotely("this", "run it on the node");
  client::stay_local();
  store_ = store::Store::open(store::Store::locate(value("state-dir")));
  return *store_;
}

const store::Settings& Args::settings() const {
  if (!settings_) settings_ = store::Settings::load(store());
  return *settings_;
}

std::vector<Option> operator+(std::vector<Option> first, const std::vector<Option>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

int run(const Command& program, int argc, char** argv) {
  occupy_closed_streams();
  // With these signals ignored, the write fails with an error instead of killing us, so clean-up still runs.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Our parent may have left SIGCHLD ignored, in which case the kernel would discard our children's statuses.
  std::signal(SIGCHLD, SIG_DFL);
  set_program_name(program.name.substr(0, program.name.find(' ')));

  const std::vector<std::string> words(argv + 1, argv + argc);
  Parser parser(program);
  const auto failure = [&](ErrorCode code, std::string_view message) {
    flush_output_quietly();
    // An empty message means that a child process failed, and has already printed its own error.
    if (!message.empty()) print_message(message);
    return parser.chosen().returns_guest_status ? kOwnFailure : exit_status_of(code);
  };
  try {
    int status = 0;
    if (!words.empty() && words.front() == "__complete") {
      print_completions(program, {words.begin() + 1, words.end()});
    } else if (auto args = parser.parse(words)) {
      args->is_remote_ = !args->flag("state-dir") && goes_to_server(program);
      args->engines_ = program.engines;
      status = parser.chosen().run(*args);
    }
    flush_output();
    return status;
  } catch (const Error& error) {
    pollfd output{STDOUT_FILENO, 0, 0};
    const bool reader_left = error.error_number() == EPIPE && ::poll(&output, 1, 0) > 0;
    return reader_left ? 128 + SIGPIPE : failure(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return failure(ErrorCode::kFailed, "out of memory");
  } catch (const std::exception& error) {
    return failure(ErrorCode::kFailed, error.what());
  }
}

}  // namespace aenv::cli
