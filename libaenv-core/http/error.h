#pragma once

#include "base/error.h"

namespace aenv::http {

// A failure that the client is told about under this status.
class HttpError : public Error {
 public:
  HttpError(int status, std::string message)
      : Error(ErrorKind::kFailed, std::move(message)), status_(status) {}
  [[nodiscard]] int status() const { return status_; }

 private:
  int status_;
};

// The same in a guest's own words, which are for its client and not for the log.
class GuestError : public HttpError {
 public:
  GuestError(int status, std::string_view message)
      : HttpError(status, std::string(message.substr(0, kMaxBytes))) {}

 private:
  static constexpr size_t kMaxBytes = 8192;
};

// Nobody is left to tell.
class ClientGone : public std::exception {
 public:
  [[nodiscard]] const char* what() const noexcept override { return "the client has gone"; }
};

template <typename... Args>
[[noreturn]] void refuse(int status, fmt::format_string<Args...> format, Args&&... args) {
  throw HttpError(status, fmt::format(format, std::forward<Args>(args)...));
}

inline int status_of(const std::exception& failure) {
  if (const auto* http = dynamic_cast<const HttpError*>(&failure)) return http->status();
  const auto* error = dynamic_cast<const Error*>(&failure);
  if (error == nullptr) return 500;
  switch (error->kind()) {
    case ErrorKind::kUsage:
      return 400;
    case ErrorKind::kNotFound:
      return 404;
    case ErrorKind::kRetry:
      return error->error_number() == ENOSPC ? 507 : 409;
    default:
      return error->error_number() == ENOSPC ? 507 : 500;
  }
}

}  // namespace aenv::http
