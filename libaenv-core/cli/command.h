#pragma once

// cli/ is what the commands share: their command lines, their output, and their VmService. A command is a
// table, from which its parsing, its --help and its shell completion all come.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "storage/store/settings.h"
#include "storage/store/store.h"

namespace aenv::service {
class VmService;
struct Engines;
}  // namespace aenv::service

namespace aenv::cli {

// What the shell offers for a value.
struct Completion {
  bool files = false;
  std::vector<std::string> words;
  std::function<std::vector<std::string>(const store::Store&)> from_store;
  // Used in place of `from_store` when the command would go to a server.
  std::function<std::vector<std::string>()> from_server;
};
inline const Completion kFiles{.files = true};

struct Option {
  std::string names;       // "--name" or "-n,--count"; the long name is its key in Args
  std::string value_name;  // empty for a flag
  std::string help;
  Completion completion;
};

enum class Arity { kOne, kOptional, kOneOrMore, kAny };

struct Operand {
  std::string name;
  std::string help;
  Arity arity = Arity::kOne;  // only one operand of a command may take several words
  Completion completion;
};

class Args;

// The exit status for every failure of a command whose other statuses are a guest's.
constexpr int kOwnFailure = 125;

struct Command {
  std::string name;
  std::string summary;
  std::string example;  // lines of shell
  std::vector<Operand> operands;
  std::vector<Option> options;  // every command also has --help and --state-dir
  // Takes "-- CMD..." after its operands.
  bool takes_command = false;
  // The command's exit status is a guest command's, so all its own failures are kOwnFailure.
  bool returns_guest_status = false;
  // The command's words reach `run` unparsed, as Args::command, for it to hand to another program.
  bool passes_words_on = false;
  // The next two fields count only in a program's top command. With `follows_server`, each subcommand works
  // on the server if one is chosen, or is refused. Other programs always work on this host.
  bool follows_server = false;
  const service::Engines* engines = nullptr;  // if it pulls or builds
  std::function<int(const Args&)> run;        // returns the exit status
  std::vector<Command> subcommands;           // instead of `run`
};

// A parsed command line. Keys are options' long names without the dashes, and operands' names.
class Args {
 public:
  [[nodiscard]] bool flag(std::string_view key) const { return words_.contains(key); }
  // The last value given.
  [[nodiscard]] std::optional<std::string> value(std::string_view key) const;
  // All the values of a repeated option, or the words of an operand.
  [[nodiscard]] std::vector<std::string> values(std::string_view key) const;
  [[nodiscard]] std::string operand(std::string_view key) const { return value(key).value(); }
  [[nodiscard]] const std::vector<std::string>& command() const { return command_; }

  // The option's value, with its name for errors: `args.option("size")->as(parse_size)`.
  [[nodiscard]] std::optional<store::Setting> option(std::string_view key) const;
  // The option, else the setting of the same name.
  [[nodiscard]] std::optional<store::Setting> setting(std::string_view key) const;

  // Whether the command is to work on a server, and not on this host.
  [[nodiscard]] bool is_remote() const { return is_remote_; }
  // The service of that server, or else of the state directory.
  [[nodiscard]] service::VmService& service() const;
  // The state directory, which is opened, and set up if need be, on first use. A command that is remote is
  // refused instead.
  [[nodiscard]] const store::Store& store() const;
  [[nodiscard]] const store::Settings& settings() const;

 private:
  friend class Parser;
  friend int run(const Command& program, int argc, char** argv);

  std::map<std::string, std::vector<std::string>, std::less<>> words_;
  std::vector<std::string> command_;
  bool is_remote_ = false;
  const service::Engines* engines_ = nullptr;
  mutable std::optional<store::Store> store_;
  mutable std::optional<store::Settings> settings_;
  mutable std::shared_ptr<service::VmService> service_;
};

// All of main: parses, runs, prints any error as one line, checks stdout, and returns the exit status.
// "PROGRAM __complete WORD..." instead prints the candidates for the last word, one to a line; a line
// ":files" asks the shell to offer file names as well.
int run(const Command& program, int argc, char** argv);

// `first` with `second` after it, for option tables that share a part.
std::vector<Option> operator+(std::vector<Option> first, const std::vector<Option>& second);

}  // namespace aenv::cli
