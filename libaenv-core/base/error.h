#pragma once

// base/ holds the code that every program needs, none of which knows about VMs: errors, files, processes,
// JSON, and messages between our own processes. This file has the one exception type.

#include <cerrno>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "base/format.h"

namespace aenv {

// Why something failed, in as much detail as callers need to react. Add a code when a caller must tell one
// failure from the others; callers never inspect a message's text. error.cc gives each code its exit status,
// and http/status.cc its HTTP status.
enum class ErrorCode {
  // The general codes, one for each exit status.
  kFailed,
  kUsage,
  kNotFound,
  kDamaged,  // damaged or invalid data
  kRetry,

  // Failures on this host.
  kDiskFull,      // a write found no space
  kLowDiskSpace,  // a write was not begun, because it would take the disk's reserve
  kNoFreeDevice,  // the kernel allows no more ublk devices
  kDisconnected,  // another process closed its connection or exited
  kStopping,      // another process gave up a request because it is about to exit

  // Failures of a VM.
  kPaused,           // it was paused on request, and a command in it may wait for a resume
  kNoAnswer,         // its guest or its VMM did not answer in time
  kVmmRefused,       // its VMM rejected a request
  kProgramNotFound,  // the guest has no such program
  kCannotExecute,    // the guest has the program, but cannot run it

  // A request that was understood and refused.
  kConflict,  // a name is taken, or the object is in another state than the request needs
  kUnauthorized,
  kDenied,           // a policy forbids it
  kOverloaded,       // the node has no room, or is draining
  kNotHere,          // this node lacks the VM, but another node of its cluster may have it
  kManifestRefused,  // a registry does not take this kind of manifest

  // Failures of a server that we depend on.
  kUnreachable,           // no connection could be made, so nothing was sent
  kUntrustedCertificate,  // the server failed the TLS check, so nothing was sent
  kUpstreamFailed,
  kUpstreamTimeout,
  kUnavailable,
  kEtcdAway,         // etcd gave no answer, so a change that was asked for may have been made or not
  kEtcdRefused,      // etcd will not carry out this call, however often it is made
  kEtcdUnprotected,  // whoever reaches this etcd could read the cluster's secret, so we do not use it

  // Failures of a client of our HTTP server.
  kClientGone,  // nobody waits for the reply any more
  kClientTooSlow,
  kWrongMethod,
  kWrongEncoding,
  kWrongMediaType,
  kBodyTooLarge,
  kHeadersTooLarge,
};

// The general code that has the same exit status.
ErrorCode general_code_of(ErrorCode code);
int exit_status_of(ErrorCode code);
// The general code with that exit status, or kFailed if there is none.
ErrorCode code_of_exit_status(int status);
// How a code is written in messages between processes. An unknown name gives `fallback`.
std::string_view name_of(ErrorCode code);
ErrorCode code_named(std::string_view name, ErrorCode fallback);

// The message is one line: the object, the cause, then "; remedy" where one is known.
class Error : public std::exception {
 public:
  Error(ErrorCode code, std::string message, int error_number = 0);
  Error(const Error&);
  Error& operator=(const Error&);
  ~Error() override;

  // An error whose message a guest supplied. It is meant for the guest's user, so a server keeps it out of
  // its log.
  static Error from_guest(ErrorCode code, std::string_view message);

  [[nodiscard]] const char* what() const noexcept override { return message_.c_str(); }
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  // Whether the same work may succeed later.
  [[nodiscard]] bool is_temporary() const { return general_code_of(code_) == ErrorCode::kRetry; }
  [[nodiscard]] bool is_from_guest() const noexcept { return is_from_guest_; }
  // The errno of the system call that failed, or the errno that a block device or a guest's file job should
  // report. It is 0 if there is neither.
  [[nodiscard]] int error_number() const noexcept { return error_number_; }

  // Puts "DOING: " before the message.
  void add_context(std::string_view doing);
  // A copy of this error, with "; REMEDY" at the end of its message.
  [[nodiscard]] Error with_remedy(std::string_view remedy) const;
  [[nodiscard]] Error with_code(ErrorCode code) const;

 private:
  ErrorCode code_;
  std::string message_;
  int error_number_;
  bool is_from_guest_ = false;
};

// Converts any exception to an Error. One that is not an Error already gets the code kFailed.
Error as_error(const std::exception& exception);

// Makes the error "DOING: strerror", with the code that fits the errno.
[[nodiscard]] Error system_error(int error_number, std::string_view doing);

// The out-of-line parts of `fail` and `fail_errno`, which have thousands of callers and so must compile to
// little code.
[[noreturn]] void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_errno(fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(code, format, fmt::make_format_args(args...));
}

// Throws the error for the current errno. The arguments are evaluated first, so they must not make system
// calls, which could change errno.
template <typename... Args>
[[noreturn]] void fail_errno(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_errno(format, fmt::make_format_args(args...));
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
      // The error that is unwinding the stack matters more than a failure of the clean-up.
    }
  }
  void dismiss() noexcept { armed_ = false; }

 private:
  Action action_;
  bool armed_ = true;
};

}  // namespace aenv
