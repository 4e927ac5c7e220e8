#include <termios.h>

#include <csignal>

#include "cli/output.h"
#include "client/insecure.h"
#include "client/remote_service.h"
#include "subcommands.h"

namespace aenv::top {
namespace {

constexpr uint64_t kMaxKeyFileBytes = 64 * kKiB;
constexpr std::chrono::seconds kCheckTimeout{20};

// Prompts for the key, and reads one line without echo. Ctrl-C only ends the line, and SIGINT is raised after
// the terminal has been restored. Otherwise Ctrl-C would leave the terminal without echo.
std::string ask_for_key(const termios& usual, const std::string& url) {
  termios hidden = usual;
  hidden.c_lflag &= ~static_cast<tcflag_t>(ECHO | ISIG);
  hidden.c_cc[VEOL] = usual.c_cc[VINTR];
  std::string line(kMaxKeyFileBytes, '\0');
  {
    ::tcsetattr(STDIN_FILENO, TCSANOW, &hidden);
    const ScopeExit restore([&] { ::tcsetattr(STDIN_FILENO, TCSANOW, &usual); });
    cli::show_status_line(fmt::format("API key for {}: ", url));
    line.resize(read_some(STDIN_FILENO, as_mutable_bytes(line), "stdin"));
    cli::show_status_line({});
  }
  if (line.ends_with(static_cast<char>(usual.c_cc[VINTR]))) std::raise(SIGINT);
  return line;
}

std::string read_key(const cli::Args& args, const std::string& url) {
  const std::string file = args.value("key-file").value_or("-");
  if (file != "-") return client::parse_key(read_file(file, kMaxKeyFileBytes), file);
  termios terminal{};
  const bool is_typed = ::tcgetattr(STDIN_FILENO, &terminal) == 0;
  return client::parse_key(
      is_typed ? ask_for_key(terminal, url) : read_to_end(STDIN_FILENO, "stdin", kMaxKeyFileBytes), "stdin");
}

// Throws unless the server is an aenv server and accepts the key. Any request would test both.
void check(const client::Login& login) { client::RemoteService(login, kCheckTimeout).count_cores(); }

void warn_if_overruled() {
  if (const auto variable = client::what_keeps_commands_local())
    cli::print_warning(fmt::format("{} keeps the commands on this host", *variable));
}

int save(const cli::Args& args) {
  client::Login login{.url = client::parse_server_url(args.operand("URL"))};
  if (const auto file = args.value("ca-file")) {
    if (!login.url.starts_with("https://")) fail(ErrorCode::kUsage, "--ca-file needs an https:// URL");
    login.authorities = client::read_authorities(*file);
  } else if (const char* usual = std::getenv("AENV_CA_FILE"); usual != nullptr && *usual != '\0') {
    login.authorities = with_context("AENV_CA_FILE", [&] { return client::read_authorities(usual); });
  }
  login.allow_insecure = client::is_allowed(client::Insecure::kClient, args.option("allow-insecure"));
  if (!login.allow_insecure) client::check_key_is_encrypted(login.url);
  login.key = read_key(args, login.url);
  if (!args.flag("no-check")) check(login);
  client::save_login(login);
  if (::isatty(STDERR_FILENO) != 0) warn_if_overruled();
  return 0;
}

int show(const cli::Args& args) {
  const client::Login login = client::chosen_login();
  if (!args.flag("no-check")) check(login);
  warn_if_overruled();
  cli::print_line(login.url);
  return 0;
}

int auth(const cli::Args& args) {
  if (args.flag("URL") && args.flag("forget")) fail(ErrorCode::kUsage, "give a URL or --forget, not both");
  if (args.flag("URL")) return save(args);
  for (const char* key : {"key-file", "ca-file", "allow-insecure"}) {
    if (args.flag(key)) fail(ErrorCode::kUsage, "--{} needs a URL", key);
  }
  if (!args.flag("forget")) return show(args);
  remove_tree(client::login_file());
  return 0;
}

}  // namespace

cli::Command auth_command() {
  return {.name = "auth",
          .summary = "Send the commands to a node or a cluster from now on, or say where they go",
          .example =
              "aenv-api --print-key | aenv auth http://127.0.0.1:8000 --no-check\n"
              "aenv auth --forget",
          .operands = {{"URL", "of aenv-api or aenv-gateway; without it, print the one in use",
                        cli::Arity::kOptional}},
          .options = {{"--key-file", "FILE", "read the API key from here, not from stdin", cli::kFiles},
                      {"--ca-file", "FILE", "also trust the certificate authorities in FILE", cli::kFiles},
                      {"--allow-insecure",
                       "WHAT",
                       "with `client`, send the key to an http:// URL beyond loopback",
                       {.words = {"client"}}},
                      {"--no-check", "", "do not ask the server whether it takes the key"},
                      {"--forget", "", "delete the saved URL and key"}},
          .run = auth};
}

}  // namespace aenv::top
