#include "storage/block/request.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace aenv::block {
namespace {

// In the order of DaemonOp.
constexpr auto kOpNames = std::to_array<std::string_view>(
    {"add", "release", "remove", "list", "stat", "restack", "rebase", "resize", "flush", "begin-trim",
     "needs-trim", "trim", "watch", "status", "restart", "stop", "give-way", "expect-restack"});
static_assert(kOpNames.size() == static_cast<size_t>(DaemonOp::kExpectRestack) + 1);

void serialize_op(Codec& codec, DaemonOp& op) {
  std::string name(kOpNames.at(static_cast<size_t>(op)));
  codec.required("op", name);
  if (!codec.is_reading()) return;
  const auto* const found = std::ranges::find(kOpNames, name);
  if (found == kOpNames.end())
    fail(ErrorCode::kFailed, "the running block daemon is too old for '{}'; run `aenv-ublkd restart`", name);
  op = static_cast<DaemonOp>(found - kOpNames.begin());
}

// The offsets and lengths are one flat list, since there may be a million ranges.
void serialize_ranges(Codec& codec, const char* key, std::vector<layer::ByteRange>& ranges) {
  std::vector<uint64_t> numbers;
  for (const auto& [offset_bytes, length_bytes] : ranges)
    numbers.insert(numbers.end(), {offset_bytes, length_bytes});
  codec.required(key, numbers);
  if (!codec.is_reading()) return;
  if (numbers.size() % 2 != 0) fail(ErrorCode::kDamaged, "{} has an offset without a length", key);
  ranges.clear();
  for (size_t i = 0; i < numbers.size(); i += 2) ranges.push_back({numbers[i], numbers[i + 1]});
}

}  // namespace

void serialize(Codec& codec, DaemonRequest& request) {
  serialize_op(codec, request.op);
  codec.optional("access", request.access);
  switch (request.op) {
    case DaemonOp::kAdd:
      codec.required("request", request.new_export);
      codec.optional("disk_reserve", request.disk_reserve);
      break;
    case DaemonOp::kRelease:
    case DaemonOp::kWatch:
      codec.required("holder", request.holder);
      break;
    case DaemonOp::kRemove:
      codec.required("id", request.id);
      codec.required("force", request.force);
      break;
    case DaemonOp::kStat:
    case DaemonOp::kFlush:
    case DaemonOp::kBeginTrim:
    case DaemonOp::kExpectRestack:
      codec.required("id", request.id);
      break;
    case DaemonOp::kRestack:
      codec.required("id", request.id);
      codec.required("destination", request.destination);
      break;
    case DaemonOp::kRebase:
      codec.required("id", request.id);
      codec.required("layers", request.layers);
      break;
    case DaemonOp::kResize:
      codec.required("id", request.id);
      codec.required("size_bytes", request.size_bytes);
      break;
    case DaemonOp::kNeedsTrim:
    case DaemonOp::kTrim:
      codec.required("id", request.id);
      serialize_ranges(codec, "unused", request.unused);
      break;
    case DaemonOp::kStop:
      codec.required("force", request.force);
      break;
    case DaemonOp::kHandOver:
      codec.required("daemon", request.daemon);
      break;
    case DaemonOp::kList:
    case DaemonOp::kStatus:
    case DaemonOp::kRestart:
      break;
  }
}

}  // namespace aenv::block
