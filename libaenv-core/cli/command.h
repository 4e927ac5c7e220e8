#pragma once

// cli/ holds what the commands share: command-line parsing, output, and the choice of a VmService. Each
// command is described by a Command struct, which drives its parsing, its --help and its shell completion.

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

// The candidates that shell completion offers for an option's value or for an operand.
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

// A command that exits with the status of a guest's command uses this status for all of its own failures.
constexpr int kOwnFailure = 125;

struct Command {
  std::string name;
  std::string summary;
  std::string example;  // lines of shell
  std::vector<Operand> operands;
  std::vector<Option> options;  // every command also has --help and --state-dir
  // Whether the command accepts "-- CMD..." after its operands.
  bool takes_command = false;
  // If true, the command exits with the status of a guest's command, and with kOwnFailure if it fails itself.
  bool returns_guest_status = false;
  // If true, the arguments are not parsed. `run` finds them in Args::command, and passes them to another
  // program.
  bool passes_words_on = false;
  // The next two fields are read only from a program's top-level command. With `follows_server`, once the
  // user has chosen a server, each subcommand either works on that server or is refused. Without it, the
  // program always works on this host.
  bool follows_server = false;
  const service::Engines* engines = nullptr;  // set if the program pulls or builds
  std::function<int(const Args&)> run;        // returns the exit status
  std::vector<Command> subcommands;           // a command has either these or `run`
};

// A parsed command line. Keys are options' long names without the dashes, and operands' names.
class Args {
 public:
  [[nodiscard]] bool flag(std::string_view key) const { return words_.contains(key); }
  // Returns the last value that was given for `key`, if any.
  [[nodiscard]] std::optional<std::string> value(std::string_view key) const;
  // All the values of a repeated option, or the words of an operand.
  [[nodiscard]] std::vector<std::string> values(std::string_view key) const;
  [[nodiscard]] std::string operand(std::string_view key) const { return value(key).value(); }
  [[nodiscard]] const std::vector<std::string>& command() const { return command_; }
  // Returns a copy in which an option that was given has other values. It must not outlive this object.
  [[nodiscard]] Args with_values(const std::string& key, std::vector<std::string> values) const {
    Args copy = *this;
    copy.words_[key] = std::move(values);
    return copy;
  }

  // Returns the option's value together with its name, so that a parse error can name the option:
  // `args.option("size")->as(parse_size)`.
  [[nodiscard]] std::optional<store::Setting> option(std::string_view key) const;
  // Returns the option if it was given, and otherwise the setting of the same name.
  [[nodiscard]] std::optional<store::Setting> setting(std::string_view key) const;

  // Whether the command is to work on a server, and not on this host.
  [[nodiscard]] bool is_remote() const { return is_remote_; }
  // Returns the service that calls the server if is_remote(), and otherwise the local state directory's.
  [[nodiscard]] service::VmService& service() const;
  // Returns the local state directory, which is opened, and created if necessary, on first use. Throws kUsage
  // if is_remote().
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

// Does all the work of main(): parses the command line, runs the command, prints any error as one line,
// checks that stdout was written, and returns the exit status. "PROGRAM __complete WORD..." instead prints
// the completions of the last word, one per line. The line ":files" asks the shell to offer file names too.
int run(const Command& program, int argc, char** argv);

// Concatenates two lists of options, so that commands can share groups of options.
std::vector<Option> operator+(std::vector<Option> first, const std::vector<Option>& second);

}  // namespace aenv::cli
