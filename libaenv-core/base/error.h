#pragma once

#include <cerrno>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "base/format.h"

namespace aenv {

// What a script would treat differently. The values are the commands' exit statuses.
enum class ErrorKind {
  kFailed = 1,
  kUsage = 2,
  kNotFound = 3,
  kDamaged = 4,  // damaged or invalid data
  kRetry = 75,
};

// The one exception type. The message is one line: the object, the cause, then "; remedy" where one is known.
class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string message, int error_number = 0)
      : kind_(kind), message_(std::move(message)), error_number_(error_number) {}

  [[nodiscard]] const char* what() const noexcept override { return message_.c_str(); }
  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }
  // The errno of the system call that failed, or 0.
  [[nodiscard]] int error_number() const noexcept { return error_number_; }
  // Puts "DOING: " before the message.
  void add_context(std::string_view doing);

 private:
  ErrorKind kind_;
  std::string message_;
  int error_number_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

// "DOING: strerror". ENOENT is kNotFound; the rest are kFailed.
[[nodiscard]] Error system_error(int error_number, std::string_view doing);

// Throws the error for the current errno. The arguments are evaluated first, so they must not make system
// calls.
template <typename... Args>
[[noreturn]] void fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const int error_number = errno;
  throw system_error(error_number, fmt::format(format, std::forward<Args>(args)...));
}

// Runs `work`, and adds `doing` to any Error that it throws.
template <typename Work>
decltype(auto) with_context(std::string_view doing, Work&& work) {
  try {
    return work();
  } catch (Error& error) {
    error.add_context(doing);
    throw;
  }
}

// Runs clean-up on leaving a scope, unless dismissed. Failures of the clean-up itself are swallowed.
template <typename Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() {
    try {
      if (armed_) action_();
    } catch (const std::exception&) {
      // The error that is unwinding the stack says more than this one.
    }
  }
  void dismiss() noexcept { armed_ = false; }

 private:
  Action action_;
  bool armed_ = true;
};

}  // namespace aenv
