#include "base/error.h"

#include <algorithm>
#include <array>
#include <system_error>

#include "base/full_disk.h"

namespace aenv {
namespace {

struct CodeInfo {
  ErrorCode code;
  std::string_view name;
  int exit_status;
};

// The rows are in the order of ErrorCode. The names are sent between processes of different releases, so none
// may change.
constexpr auto kCodes = std::to_array<CodeInfo>({
    {ErrorCode::kFailed, "failed", 1},
    {ErrorCode::kUsage, "usage", 2},
    {ErrorCode::kNotFound, "not-found", 3},
    {ErrorCode::kDamaged, "damaged", 4},
    {ErrorCode::kRetry, "retry", 75},
    {ErrorCode::kDiskFull, "disk-full", 1},
    {ErrorCode::kLowDiskSpace, "low-disk-space", 75},
    {ErrorCode::kNoFreeDevice, "no-free-device", 1},
    {ErrorCode::kDisconnected, "disconnected", 1},
    {ErrorCode::kStopping, "stopping", 75},
    {ErrorCode::kPaused, "paused", 75},
    {ErrorCode::kNoAnswer, "no-answer", 1},
    {ErrorCode::kVmmRefused, "vmm-refused", 1},
    {ErrorCode::kProgramNotFound, "program-not-found", 1},
    {ErrorCode::kCannotExecute, "cannot-execute", 1},
    {ErrorCode::kConflict, "conflict", 1},
    {ErrorCode::kUnauthorized, "unauthorized", 1},
    {ErrorCode::kDenied, "denied", 1},
    {ErrorCode::kOverloaded, "overloaded", 75},
    {ErrorCode::kNotHere, "not-here", 3},
    {ErrorCode::kManifestRefused, "manifest-refused", 1},
    {ErrorCode::kUnreachable, "unreachable", 75},
    {ErrorCode::kUntrustedCertificate, "untrusted-certificate", 1},
    {ErrorCode::kUpstreamFailed, "upstream-failed", 75},
    {ErrorCode::kUpstreamTimeout, "upstream-timeout", 75},
    {ErrorCode::kUnavailable, "unavailable", 75},
    {ErrorCode::kEtcdAway, "etcd-away", 75},
    {ErrorCode::kEtcdRefused, "etcd-refused", 75},
    {ErrorCode::kEtcdUnprotected, "etcd-unprotected", 2},
    {ErrorCode::kClientGone, "client-gone", 1},
    {ErrorCode::kClientTooSlow, "client-too-slow", 1},
    {ErrorCode::kWrongMethod, "wrong-method", 1},
    {ErrorCode::kWrongEncoding, "wrong-encoding", 1},
    {ErrorCode::kWrongMediaType, "wrong-media-type", 1},
    {ErrorCode::kBodyTooLarge, "body-too-large", 1},
    {ErrorCode::kHeadersTooLarge, "headers-too-large", 1},
});
static_assert(kCodes.back().code == ErrorCode::kHeadersTooLarge &&
                  std::ranges::is_sorted(kCodes, {}, &CodeInfo::code) &&
                  kCodes.size() == static_cast<size_t>(kCodes.back().code) + 1,
              "each ErrorCode needs a row, in order");

const CodeInfo& info_of(ErrorCode code) { return kCodes.at(static_cast<size_t>(code)); }

ErrorCode code_of_errno(int error_number) {
  if (error_number == ENOENT) return ErrorCode::kNotFound;
  if (error_number == ENOSPC || error_number == EDQUOT) return ErrorCode::kDiskFull;
  if (error_number == ECONNRESET || error_number == EPIPE) return ErrorCode::kDisconnected;
  return ErrorCode::kFailed;
}

const char* full_disk_advice = "; free some space on the host's disk";

}  // namespace

int exit_status_of(ErrorCode code) { return info_of(code).exit_status; }

// Several codes share an exit status. The search finds the general code, because those come first in the
// table.
ErrorCode code_of_exit_status(int status) {
  const auto* const found = std::ranges::find(kCodes, status, &CodeInfo::exit_status);
  return found == kCodes.end() ? ErrorCode::kFailed : found->code;
}

ErrorCode general_code_of(ErrorCode code) { return code_of_exit_status(exit_status_of(code)); }

std::string_view name_of(ErrorCode code) { return info_of(code).name; }

ErrorCode code_named(std::string_view name, ErrorCode fallback) {
  const auto* const found = std::ranges::find(kCodes, name, &CodeInfo::name);
  return found == kCodes.end() ? fallback : found->code;
}

void blame_full_disks_on_guest() {
  full_disk_advice = "; free some space in the VM, or give it a larger disk";
}

Error::Error(ErrorCode code, std::string message, int error_number)
    : code_(code), message_(std::move(message)), error_number_(error_number) {}
Error::Error(const Error&) = default;
Error& Error::operator=(const Error&) = default;
Error::~Error() = default;

Error Error::from_guest(ErrorCode code, std::string_view message) {
  constexpr size_t kMaxMessageBytes = 8192;
  Error error(code, std::string(message.substr(0, kMaxMessageBytes)));
  error.is_from_guest_ = true;
  return error;
}

void Error::add_context(std::string_view doing) { message_ = fmt::format("{}: {}", doing, message_); }

Error Error::with_remedy(std::string_view remedy) const {
  Error error = *this;
  error.message_ = fmt::format("{}; {}", message_, remedy);
  return error;
}

Error Error::with_code(ErrorCode code) const {
  Error error = *this;
  error.code_ = code;
  return error;
}

Error as_error(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? *error : Error(ErrorCode::kFailed, exception.what());
}

Error system_error(int error_number, std::string_view doing) {
  const ErrorCode code = code_of_errno(error_number);
  return {code,
          fmt::format("{}: {}{}", doing, std::generic_category().message(error_number),
                      code == ErrorCode::kDiskFull ? full_disk_advice : ""),
          error_number};
}

void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, fmt::vformat(format, args));
}

void throw_errno(fmt::string_view format, fmt::format_args args) {
  const int error_number = errno;
  throw system_error(error_number, fmt::vformat(format, args));
}

}  // namespace aenv
