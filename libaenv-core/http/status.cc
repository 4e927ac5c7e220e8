#include "http/status.h"

namespace aenv::http {

int status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kUsage:
      return 400;
    case ErrorCode::kUnauthorized:
      return 401;
    case ErrorCode::kDenied:
      return 403;
    case ErrorCode::kNotFound:
    case ErrorCode::kNotHere:
      return 404;
    case ErrorCode::kWrongMethod:
      return 405;
    case ErrorCode::kWrongEncoding:
      return 406;
    case ErrorCode::kClientTooSlow:
      return 408;
    case ErrorCode::kRetry:
    case ErrorCode::kStopping:
    case ErrorCode::kPaused:
    case ErrorCode::kConflict:
      return 409;
    case ErrorCode::kBodyTooLarge:
      return 413;
    case ErrorCode::kWrongMediaType:
      return 415;
    case ErrorCode::kOverloaded:
      return 429;
    case ErrorCode::kHeadersTooLarge:
      return 431;
    case ErrorCode::kClientGone:
      return 499;  // never sent, but logged as nginx does
    case ErrorCode::kFailed:
    case ErrorCode::kDamaged:
    case ErrorCode::kNoFreeDevice:
    case ErrorCode::kDisconnected:
    case ErrorCode::kNoAnswer:
    case ErrorCode::kVmmRefused:
    case ErrorCode::kProgramNotFound:
    case ErrorCode::kCannotExecute:
    case ErrorCode::kManifestRefused:
      break;
    case ErrorCode::kUnreachable:
    case ErrorCode::kUntrustedCertificate:
    case ErrorCode::kUpstreamFailed:
      return 502;
    case ErrorCode::kUnavailable:
    case ErrorCode::kEtcdAway:
    case ErrorCode::kEtcdRefused:
    case ErrorCode::kEtcdUnprotected:
      return 503;
    case ErrorCode::kUpstreamTimeout:
      return 504;
    case ErrorCode::kDiskFull:
    case ErrorCode::kLowDiskSpace:
      return 507;
  }
  return 500;
}

ErrorCode code_of_status(int status) {
  for (const ErrorCode code : {ErrorCode::kUsage, ErrorCode::kUnauthorized, ErrorCode::kDenied,
                               ErrorCode::kNotFound, ErrorCode::kWrongMethod, ErrorCode::kConflict,
                               ErrorCode::kBodyTooLarge, ErrorCode::kOverloaded, ErrorCode::kUpstreamFailed,
                               ErrorCode::kUnavailable, ErrorCode::kUpstreamTimeout, ErrorCode::kDiskFull}) {
    if (status_of(code) == status) return code;
  }
  return ErrorCode::kFailed;
}

bool is_server_failure(const Error& error) { return status_of(error) >= 502 && status_of(error) <= 504; }

bool was_not_sent(const Error& error) {
  return error.code() == ErrorCode::kUnreachable || error.code() == ErrorCode::kUntrustedCertificate;
}

void fail_client_gone() { fail(ErrorCode::kClientGone, "the client has gone"); }

}  // namespace aenv::http
