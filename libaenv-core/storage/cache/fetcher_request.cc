#include "storage/cache/fetcher_request.h"

#include <algorithm>
#include <array>

namespace aenv::cache {
namespace {

// In the order of FetcherOp. A name that is not found gives the index of kUnknown.
constexpr auto kOpNames = std::to_array<std::string_view>(
    {"read", "forget", "watch", "saved", "admit", "start", "finish", "status", "trim", "stop"});
static_assert(kOpNames.size() == static_cast<size_t>(FetcherOp::kUnknown));

}  // namespace

void serialize(Codec& codec, FetcherOp& op) {
  codec.as_text(
      op, [](FetcherOp known) { return kOpNames.at(static_cast<size_t>(known)); },
      [](std::string_view name) {
        return static_cast<FetcherOp>(std::ranges::find(kOpNames, name) - kOpNames.begin());
      });
}

void serialize(Codec& codec, StartMode& mode) {
  auto number = static_cast<int>(mode);
  codec.visit(number);
  if (codec.is_reading()) mode = static_cast<StartMode>(number);
}

void serialize(Codec& codec, FetcherRequest& request) {
  codec.required("op", request.op);
  codec.optional("access", request.access);
  switch (request.op) {
    case FetcherOp::kRead:
      codec.required("keep", request.keep);
      codec.defaulted("for_peer", request.for_peer);
      codec.optional("timeout_ms", request.timeout);
      [[fallthrough]];
    case FetcherOp::kForget:
      codec.required("offset", request.offset_bytes);
      codec.required("length", request.length_bytes);
      [[fallthrough]];
    case FetcherOp::kWatch:
    case FetcherOp::kAdmit:
      codec.required("stub", request.stub);
      break;
    case FetcherOp::kSaved:
      codec.required("layers", request.layers);
      break;
    case FetcherOp::kStart:
      codec.required("mode", request.mode);
      [[fallthrough]];
    case FetcherOp::kFinish:
      codec.required("id", request.record);
      break;
    case FetcherOp::kTrim:
      codec.required("size", request.size_bytes);
      break;
    case FetcherOp::kStatus:
    case FetcherOp::kStop:
    case FetcherOp::kUnknown:
      break;
  }
}

}  // namespace aenv::cache
