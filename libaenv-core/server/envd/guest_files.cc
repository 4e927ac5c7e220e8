#include "server/envd/guest_files.h"

#include "base/text.h"

namespace aenv::server {
namespace {

constexpr size_t kMaxRecordBytes = 64 * kKiB;

ErrorCode code_for_errno(uint32_t error_number) {
  switch (error_number) {
    case guest::kNoSuchUserErrno:
      return ErrorCode::kUnauthorized;
    case ENOENT:
      return ErrorCode::kNotFound;
    case EEXIST:
      return ErrorCode::kConflict;
    case ENOSPC:
    case EDQUOT:
      return ErrorCode::kDiskFull;
    case EPERM:
    case EACCES:
    case EROFS:
      return ErrorCode::kDenied;
    case EINVAL:
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY:
    case ENAMETOOLONG:
    case ELOOP:
    case EXDEV:
      return ErrorCode::kUsage;
    default:
      return ErrorCode::kFailed;
  }
}

}  // namespace

std::optional<std::string> RecordLines::next() {
  const size_t end = text_.find('\n', taken_);
  if (end == std::string::npos) {
    text_.erase(0, std::exchange(taken_, 0));
    if (text_.size() > kMaxRecordBytes) fail(ErrorCode::kFailed, "the sandbox sent a record with no end");
    return std::nullopt;
  }
  const size_t begin = std::exchange(taken_, end + 1);
  return percent_decode(std::string_view(text_).substr(begin, end - begin));
}

std::string RecordLines::take_rest() { return std::exchange(text_, {}).substr(std::exchange(taken_, 0)); }

guest::FileInfo decode_file_info(std::string_view record) {
  auto info = agent::decode<guest::FileInfo>(record);
  if (!info.error.empty()) throw Error::from_guest(code_for_errno(info.error_number), info.error);
  return info;
}

std::vector<std::string> file_job_words(std::string_view job, const guest::FileRequest& request) {
  if (request.path.size() + request.destination.size() > size_t{2} * PATH_MAX)
    fail(ErrorCode::kUsage, "the path is too long");
  return {"files", std::string(job), agent::encode(request)};
}

FileJob::FileJob(UniqueFd agent, std::string_view job, const guest::FileRequest& request,
                 const Exchange& exchange, Deadline deadline)
    : job_(std::move(agent), file_job_words(job, request), exchange.stream().fd()), deadline_(deadline) {}

std::optional<std::string> FileJob::next_record() {
  job_.end_input();
  std::array<char, 16 * kKiB> buffer;
  for (;;) {
    if (auto record = lines_.next()) return record;
    const size_t count = job_.stream().read(buffer, deadline_);
    if (count == 0) break;
    lines_.add({buffer.data(), count});
  }
  job_.check_success();
  return std::nullopt;
}

guest::FileInfo FileJob::one() {
  const auto record = next_record();
  if (!record) fail(ErrorCode::kFailed, "the sandbox gave no answer");
  return decode_file_info(*record);
}

std::vector<guest::FileInfo> FileJob::all() {
  std::vector<guest::FileInfo> infos;
  while (const auto record = next_record()) {
    guest::FileInfo info = decode_file_info(*record);
    if (!budget_.add(sizeof info + record->size() + info.attributes.size() * sizeof(std::string)))
      fail(ErrorCode::kUsage, "there are over {} entries; list a smaller part", infos.size());
    infos.push_back(std::move(info));
  }
  return infos;
}

guest::Usage FileJob::usage() { return agent::decode<guest::Usage>(next_record().value_or("")); }

void FileJob::write(std::string_view bytes) try { job_.stream().write(bytes); } catch (const Error& error) {
  if (error.code() == ErrorCode::kClientGone) throw;
  // The job has stopped reading. Its record has the reason, which `one` throws.
  one();
  throw;
}

void FileJob::send_file(Exchange& exchange) {
  const uint64_t size_bytes = one().size_bytes;
  const std::string first = lines_.take_rest();
  exchange.skip_body();
  // These headers keep a browser from running a guest's file as a page or script of this server's origin.
  exchange.add_header("Content-Type", "application/octet-stream");
  exchange.add_header("X-Content-Type-Options", "nosniff");
  exchange.begin_reply(200, size_bytes, first);
  std::vector<char> buffer(agent::kMaxDataBytes);
  for (uint64_t sent = first.size(); sent < size_bytes;) {
    const size_t count = job_.stream().read(buffer, deadline_);
    if (count == 0) break;
    exchange.write({buffer.data(), count});
    sent += count;
  }
  exchange.end_reply();
}

}  // namespace aenv::server
