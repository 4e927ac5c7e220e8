#include "matrix/guest_reader.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "guest/init/file_jobs.h"

namespace aenv::matrix {
namespace {

constexpr uint64_t kMaxCommandLogBytes = 64 * kMiB;
constexpr uint64_t kMaxListingBytes = 512 * kMiB;
constexpr uint64_t kMaxFileRecordBytes = 64 * kKiB;
constexpr size_t kMaxMatches = 100'000;

class ByteLimit final : public Progress {
 public:
  ByteLimit(Progress& inner, uint64_t limit_bytes) : inner_(inner), limit_bytes_(limit_bytes) {}

  void advance(uint64_t amount) override {
    total_bytes_ += amount;
    if (total_bytes_ > limit_bytes_)
      fail(ErrorCode::kDamaged, "the guest sends more than {} MiB", limit_bytes_ / kMiB);
    inner_.advance(amount);
  }

 private:
  Progress& inner_;
  const uint64_t limit_bytes_;
  uint64_t total_bytes_ = 0;
};

// Removes the first record from a file job's output, and throws if it reports a failure.
guest::FileInfo take_record(std::string_view& output) {
  const size_t end = output.find('\n');
  if (end > kMaxFileRecordBytes) fail(ErrorCode::kDamaged, "the guest's answer is incomplete");
  auto info = agent::decode<guest::FileInfo>(percent_decode(output.substr(0, end)));
  output.remove_prefix(end + 1);
  if (info.error.empty()) return info;
  const bool is_missing = info.error_number == ENOENT || info.error_number == ENOTDIR;
  throw Error::from_guest(is_missing ? ErrorCode::kNotFound : ErrorCode::kFailed, info.error);
}

}  // namespace

std::string GuestReader::read_output(std::variant<agent::Run, agent::Attach> request, uint64_t limit_bytes) {
  const UniqueFd file = make_memory_file("guest output");
  ByteLimit limit(progress_, limit_bytes);
  const int errors = std::holds_alternative<agent::Attach>(request) ? file.get() : -1;
  agent::Session session(connector_, std::move(request),
                         {.output = file.get(), .errors = errors, .progress = &limit});
  const agent::Outcome outcome = session.finish(deadline_);
  if (outcome.exit && outcome.exit->timed_out) fail(ErrorCode::kNoAnswer, "the guest does not answer");
  return aenv::read_file(fd_path(file.get()), limit_bytes);
}

std::string GuestReader::run_file_job(const char* job, const Path& path, uint32_t depth,
                                      uint64_t limit_bytes) {
  const guest::FileRequest request{.path = path, .depth = depth};
  return read_output(agent::Run{.argv = {"files", job, agent::encode(request)}, .builtin = true},
                     limit_bytes + kMaxFileRecordBytes);
}

std::string GuestReader::read_log(agent::CommandId command) {
  return read_output(agent::Attach{command, agent::AttachMode::kLog}, kMaxCommandLogBytes);
}

std::string GuestReader::run(std::vector<std::string> argv) {
  return read_output(agent::Run{.argv = std::move(argv)}, kMaxCommandLogBytes);
}

std::string GuestReader::read_file(const Path& path, uint64_t limit_bytes) {
  std::string output = run_file_job("read", path, 1, limit_bytes);
  std::string_view content = output;
  const uint64_t size_bytes = take_record(content).size_bytes;
  if (size_bytes != content.size()) fail(ErrorCode::kDamaged, "it changed while it was read");
  output.erase(0, output.size() - content.size());
  return output;
}

bool GuestReader::is_folder(const Path& path) {
  const std::string output = run_file_job("stat", path, 1, 0);
  std::string_view records = output;
  return S_ISDIR(take_record(records).mode);
}

std::vector<Path> GuestReader::find(const Path& folder, const PathPattern& pattern, bool only_files) {
  const std::string prefix = (folder / "").lexically_normal();
  const std::string output = run_file_job("list", folder, pattern.depth(), kMaxListingBytes);
  std::vector<Path> matches;
  for (std::string_view records = output; !records.empty();) {
    const guest::FileInfo info = take_record(records);
    const Path relative = info.path.substr(std::min(prefix.size(), info.path.size()));
    const bool is_plain =
        relative.is_relative() && relative.has_filename() && info.path.find('\0') == std::string::npos &&
        std::ranges::none_of(relative, [](const Path& name) { return name == ".." || name == "."; });
    if (!info.path.starts_with(prefix) || !is_plain)
      fail(ErrorCode::kDamaged, "the guest lists a path outside the folder");
    // The guest lists what is in a folder right after that folder.
    if (!matches.empty() && relative.native().starts_with(matches.back().native() + "/")) continue;
    if ((only_files && S_ISDIR(info.mode)) || !pattern.matches(relative)) continue;
    if (matches.size() == kMaxMatches)
      fail(ErrorCode::kDamaged, "it matches more than {} paths", kMaxMatches);
    matches.push_back(relative);
  }
  return matches;
}

}  // namespace aenv::matrix
