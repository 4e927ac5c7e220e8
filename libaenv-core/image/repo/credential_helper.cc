#include "image/repo/credential_helper.h"

#include "base/error.h"
#include "base/process.h"

namespace aenv::repo {

HelperResult run_credential_helper(const Path& program, std::vector<std::string> arguments,
                                   std::string_view input, const Environment& environment,
                                   const TransferLimit& limit) {
  constexpr auto kTimeout = std::chrono::seconds(60);
  constexpr Milliseconds kCheckInterval{20};
  constexpr uint64_t kMaxOutputBytes = kMiB;

  const UniqueFd question = make_memory_file("question", as_bytes(input));
  const UniqueFd output = make_memory_file("answer");
  const UniqueFd errors = make_memory_file("errors");
  Child helper({.program = program,
                .arguments = std::move(arguments),
                .environment = environment.entries(),
                .fds = {question.get(), output.get(), errors.get()},
                .inherit_environment = false});
  const Deadline deadline = std::min(limit.deadline, Deadline::after(kTimeout));
  for (;;) {
    const std::optional<int> status = helper.wait(Deadline::after(kCheckInterval));
    if (size_of(output.get(), "output") + size_of(errors.get(), "errors") > kMaxOutputBytes)
      fail(ErrorCode::kDamaged, "it printed more than the limit of 1 MiB");
    if (status) {
      return {*status, read_file(fd_path(output.get()), kMaxOutputBytes),
              read_file(fd_path(errors.get()), kMaxOutputBytes)};
    }
    if (deadline.passed() || limit.stop.stop_requested())
      fail(ErrorCode::kRetry, "it did not answer in time");
  }
}

}  // namespace aenv::repo
