#include "vm/ops/copy.h"

#include <sys/stat.h>

#include <csignal>
#include <future>

#include "base/text.h"
#include "guest/archive/planted_links.h"
#include "vm/ops/lifecycle.h"

namespace aenv::vm {
namespace {

// What the copy is called if it goes into a folder.
std::string name_of(const Path& source) {
  const std::string name = (source.has_filename() ? source : source.parent_path()).filename();
  return name.empty() || name == ".." ? "." : name;
}

// The packing or the unpacking half of a copy. The two halves are joined by a pipe.
struct Half {
  std::optional<Guest> vm;
  std::vector<std::string> job;
  UniqueFd input;
  UniqueFd output;
};

// The agent's program does the host's half too, so that this program need not load libarchive.
int run_on_host(const Half& half, std::string& messages) {
  const UniqueFd errors = make_memory_file("messages");
  const int status = *Child({.program = companion("aenv-guest"),
                             .arguments = half.job,
                             .fds = {half.input.get(), half.output.get(), errors.get()},
                             .die_with_parent = true})
                          .wait();
  messages = read_file(fd_path(errors.get()));
  return status;
}

int run_in_guest(const Half& half, std::string& messages, Progress& progress) {
  agent::Run run{.argv = half.job, .has_stdin = static_cast<bool>(half.input), .builtin = true};
  apply_defaults(run, half.vm->defaults);
  const agent::Streams streams{.input = half.input.get(),
                               .output = half.output.get(),
                               .kept_errors = &messages,
                               .progress = &progress};
  return static_cast<int>(agent::Session(half.vm->connector, run, streams).finish().exit.value().status);
}

// Takes the half by value, so that its end of the pipe closes when it is done.
void run(Half half, Progress& progress) {
  std::string messages;
  const int status = half.vm ? run_in_guest(half, messages, progress) : run_on_host(half, messages);
  // A sender that was cut off by the receiver's failure has nothing to add.
  if (status == 0 || (!half.input && status == 128 + SIGPIPE)) return;
  const std::string message = last_lines(messages, 1);
  const auto kind = code_of_exit_status(status);
  fail(kind == ErrorCode::kNotFound || (kind == ErrorCode::kRetry && !half.vm) ? kind : ErrorCode::kFailed,
       "{}{}", half.vm ? fmt::format("in VM {}: ", half.vm->label) : "",
       message.empty() ? fmt::format("the copy ended with status {}", status) : message);
}

// True for a device, a pipe, a socket, or a link to anything but a folder.
bool is_written_through(const Path& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode) &&
         ::stat(path.c_str(), &status) == 0 && !S_ISDIR(status.st_mode);
}

Half receiver_for(const Place& destination, const std::string& name, const std::string& user,
                  const DiskReserve& reserve) {
  if (destination.vm) {
    return {.vm = destination.vm,
            .job = {"unpack", destination.path, name, user.empty() ? destination.vm->defaults.user : user}};
  }
  if (!destination.name_in_folder.empty())
    return {.job = {"receive", "into", destination.path, destination.name_in_folder, reserve.to_string()}};
  // A name such as /dev/stdout or /dev/fd/63 has its meaning only in this process.
  if (is_written_through(destination.path))
    return {.job = {"receive", "through", destination.path, name, reserve.to_string()},
            .output = open_file(destination.path, O_PATH)};
  return {.job = {"receive", "as", destination.path, name, reserve.to_string()}};
}

}  // namespace

void copy_tree(const Place& source, const Place& destination, const std::string& user, Progress& progress,
               const DiskReserve& reserve) {
  // A source that is itself a link is copied as a link.
  if (!source.vm) guest::check_path_to_read(source.path.parent_path());
  if (!destination.vm) guest::check_path_to_write(destination.path);
  Pipe pipe = make_pipe();
  Half sender{.vm = source.vm, .job = {"pack", source.path}, .output = std::move(pipe.write_end)};
  Half receiver = receiver_for(destination, name_of(source.path), user, reserve);
  receiver.input = std::move(pipe.read_end);
  progress.begin("copying", 0, Progress::Unit::kBytes);
  auto receiving =
      std::async(std::launch::async, [&] { run(std::move(receiver), source.vm ? no_progress() : progress); });
  // If both halves fail, the sender's error is thrown, since the receiver would only report a truncated
  // archive.
  run(std::move(sender), progress);
  receiving.get();
}

}  // namespace aenv::vm
