#include "storage/block/client.h"

#include <thread>

#include "base/codec.h"
#include "base/disk_reserve.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/rpc.h"
#include "base/shared_process.h"
#include "base/socket.h"
#include "base/text.h"
#include "storage/block/record.h"
#include "storage/block/request.h"
#include "storage/block/succession.h"
#include "storage/cache/source_access.h"
#include "storage/store/settings.h"

namespace aenv::block {
namespace {

constexpr std::string_view kPeer = "the block daemon";
constexpr std::chrono::seconds kStartTimeout{30};
// A call may have to sync all that a guest has written.
constexpr std::chrono::minutes kCallTimeout{10};
constexpr int kMaxAttempts = 8;

enum class Start { kIfAbsent, kNever };

// Connects to the daemon, and starts one if it is absent and `start` allows. This process binds the socket
// for the new daemon, so a request can be sent before the daemon has even started. The result is empty if no
// daemon is running and `start` is kNever.
UniqueFd connect_to_daemon(const DaemonFiles& files, Start start) {
  const Deadline deadline = Deadline::after(kStartTimeout);
  for (;;) {
    UniqueFd connection = try_connect_unix(files.socket());
    if (connection || start == Start::kNever) return connection;
    if (const std::optional<Inheritance> inheritance = Inheritance::claim(files)) {
      connection = try_connect_unix(files.socket());
      spawn_shared(inheritance->spawn_options(Inheritance::Role::kDaemon, files.open_log().get()));
      if (connection) return connection;
    }
    if (deadline.passed()) {
      fail(ErrorCode::kRetry, "{} holds {} and does not answer", kPeer, files.lock().native());
    }
    std::this_thread::sleep_for(Milliseconds(1));
  }
}

struct Answer {
  UniqueFd connection;  // empty if there is no daemon
  Document result;
};

// A request is sent again if the daemon dies or exits before it replies, so every request must be idempotent.
Answer ask(const DaemonFiles& files, DaemonRequest request, Start start) {
  // Only a request that gives the daemon work is worth replacing an unfit daemon for (succession.h), or needs
  // our environment variables for reaching remote layers.
  if (start == Start::kIfAbsent && request.op != DaemonOp::kStop) {
    replace_daemon_if_unfit(files);
    request.access = cache::known_access();
  }
  for (int attempt = 1;; ++attempt) {
    UniqueFd connection = connect_to_daemon(files, start);
    if (!connection) return {};
    try {
      Document result =
          call_with_document(connection.get(), Document::of(request), kPeer, Deadline::after(kCallTimeout));
      return {std::move(connection), std::move(result)};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDisconnected) throw;
      if (attempt < kMaxAttempts) continue;
      const std::string log = last_lines(read_file_if_exists(files.log()).value_or(""), 1);
      fail(ErrorCode::kFailed, "{}{}{}", error.what(), log.empty() ? "" : "; its log ends: ", log);
    }
  }
}

// The exports that a daemon which is no longer running has left in its records.
std::vector<ExportInfo> list_unserved(const DaemonFiles& files) {
  const bool killed = path_exists(files.socket());
  std::vector<ExportInfo> exports;
  for (const ExportRecord& record : read_records(files)) {
    if (!record.referenced()) continue;
    ExportInfo& info = exports.emplace_back(record.described());
    if (info.state == ExportState::kDead) continue;
    info.state = killed ? ExportState::kDead : ExportState::kStopped;
    if (killed) info.failure = "the daemon and its keeper were killed";
  }
  return exports;
}

const ExportInfo& find_in(const std::vector<ExportInfo>& exports, const std::string& id) {
  std::vector<const ExportInfo*> pointers;
  pointers.reserve(exports.size());
  for (const ExportInfo& info : exports) pointers.push_back(&info);
  return exports[find_export(pointers, id)];
}

// Sends a request about one export. If no daemon is running, one is started only if an earlier daemon left a
// record of that export.
Answer ask_about(const store::Store& store, DaemonRequest request) {
  const DaemonFiles files(store);
  Answer answer = ask(files, request, Start::kNever);
  if (answer.connection) return answer;
  request.id = find_in(list_unserved(files), request.id).id;
  return ask(files, std::move(request), Start::kIfAbsent);
}

template <typename T>
T decode(const Document& result) {
  return result.as<T>("the reply of the block daemon");
}

// Paths are sent in absolute form, because the daemon's working directory differs from ours.
std::vector<Path> absolute_paths(std::vector<Path> paths) {
  for (Path& path : paths) path = std::filesystem::absolute(path);
  return paths;
}

}  // namespace

ExportInfo Client::add(const ExportRequest& request) const {
  DaemonRequest message{.op = DaemonOp::kAdd, .new_export = request};
  message.new_export.layers = absolute_paths(request.layers);
  if (request.upper_folder)
    message.new_export.upper_folder = std::filesystem::absolute(*request.upper_folder);
  if (request.upper_folder || request.private_upper)
    message.disk_reserve = DiskReserve::from(store::Settings::load(store_));
  return decode<ExportInfo>(ask(DaemonFiles(store_), std::move(message), Start::kIfAbsent).result);
}

void Client::release(const ProcessId& holder) const {
  ask(DaemonFiles(store_), {.op = DaemonOp::kRelease, .holder = holder}, Start::kNever);
}

void Client::remove(const std::string& id, bool force) const {
  ask_about(store_, {.op = DaemonOp::kRemove, .id = id, .force = force});
}

std::vector<ExportInfo> Client::list() const {
  const DaemonFiles files(store_);
  const Answer answer = ask(files, {.op = DaemonOp::kList}, Start::kNever);
  return answer.connection ? decode<std::vector<ExportInfo>>(answer.result) : list_unserved(files);
}

ExportInfo Client::stat(const std::string& id) const {
  const DaemonFiles files(store_);
  const Answer answer = ask(files, {.op = DaemonOp::kStat, .id = id}, Start::kNever);
  return answer.connection ? decode<ExportInfo>(answer.result) : find_in(list_unserved(files), id);
}

bool Client::restack(const std::string& id, const Path& destination) const {
  return begin_restack(id, destination).wait();
}

PendingRestack Client::begin_restack(const std::string& id, const Path& destination) const {
  Answer answer = ask_about(
      store_, {.op = DaemonOp::kRestack, .id = id, .destination = std::filesystem::absolute(destination)});
  return {*this, id, destination, std::move(answer.connection), decode<bool>(answer.result)};
}

void Client::rebase(const std::string& id, const std::vector<Path>& layers) const {
  ask_about(store_, {.op = DaemonOp::kRebase, .id = id, .layers = absolute_paths(layers)});
}

void Client::resize(const std::string& id, uint64_t size_bytes) const {
  ask_about(store_, {.op = DaemonOp::kResize, .id = id, .size_bytes = size_bytes});
}

void Client::flush(const std::string& id) const { ask_about(store_, {.op = DaemonOp::kFlush, .id = id}); }

void Client::begin_trim(const std::string& id) const {
  ask_about(store_, {.op = DaemonOp::kBeginTrim, .id = id});
}

bool Client::needs_trim(const std::string& id, const std::vector<layer::ByteRange>& unused) const {
  return decode<bool>(ask_about(store_, {.op = DaemonOp::kNeedsTrim, .id = id, .unused = unused}).result);
}

void Client::trim(const std::string& id, const std::vector<layer::ByteRange>& unused) const {
  ask_about(store_, {.op = DaemonOp::kTrim, .id = id, .unused = unused});
}

Watch Client::watch(const ProcessId& holder) const {
  Watch watch(store_, holder);
  if (const auto failure = watch.failure()) fail(ErrorCode::kFailed, "{}", *failure);
  return watch;
}

void serialize(Codec& codec, DaemonInfo& info) {
  codec.required("pid", info.pid);
  codec.required("keeper_pid", info.keeper_pid);
  codec.required("io_uring", info.io_uring);
  codec.required("stays", info.stays);
}

std::optional<DaemonInfo> Client::daemon() const {
  const Answer answer = ask(DaemonFiles(store_), {.op = DaemonOp::kStatus}, Start::kNever);
  if (!answer.connection) return std::nullopt;
  return answer.result.as<DaemonInfo>(kPeer);
}

bool Client::restart() const {
  const DaemonFiles files(store_);
  if (replace_daemon_if_foreign(files)) return daemon().has_value();
  const Answer answer = ask(files, {.op = DaemonOp::kRestart}, Start::kNever);
  if (!answer.connection) return false;
  // The connection closes when the old program is replaced, and the new program answers the next connection.
  if (!wait_readable(answer.connection.get(), Deadline::after(kCallTimeout))) {
    fail(ErrorCode::kRetry, "{} has not restarted yet", kPeer);
  }
  return daemon().has_value();
}

void Client::stop(bool force) const {
  const DaemonFiles files(store_);
  // A daemon that was killed leaves mounts and devices behind, and only a new daemon can remove them.
  const Answer answer = ask(files, {.op = DaemonOp::kStop, .force = force},
                            path_exists(files.socket()) ? Start::kIfAbsent : Start::kNever);
  if (!answer.connection) return;
  const UniqueFd process = decode<ProcessId>(answer.result).open();
  if (!wait_readable(process ? process.get() : answer.connection.get(), Deadline::after(kCallTimeout))) {
    fail(ErrorCode::kRetry, "{} has not ended yet", kPeer);
  }
}

PendingRestack::PendingRestack(Client client, std::string id, Path destination, UniqueFd connection,
                               bool has_layer)
    : client_(std::move(client)),
      id_(std::move(id)),
      destination_(std::move(destination)),
      connection_(std::move(connection)),
      has_layer_(has_layer) {}

bool PendingRestack::wait() {
  for (int attempt = 1; has_layer_ && connection_; ++attempt) {
    try {
      receive_result(connection_.get(), kPeer, Deadline::after(kCallTimeout));
      connection_.reset();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDisconnected || attempt == kMaxAttempts) throw;
      connection_ = std::move(client_.begin_restack(id_, destination_).connection_);
    }
  }
  return has_layer_;
}

std::optional<std::string> Watch::failure() {
  std::vector<ExportInfo> exports;
  try {
    const DaemonFiles files(store_);
    if (ids_ && !path_exists(files.socket())) return "the block daemon was stopped";
    Answer answer = ask(files, {.op = DaemonOp::kWatch, .holder = holder_}, Start::kIfAbsent);
    exports = decode<std::vector<ExportInfo>>(answer.result);
    connection_ = std::move(answer.connection);
  } catch (const Error& error) {
    return error.what();
  }
  std::vector<std::string> ids;
  for (const ExportInfo& info : exports) {
    if (info.state == ExportState::kDead) return fmt::format("{} is dead: {}", info.location, info.failure);
    ids.push_back(info.id);
  }
  for (const std::string& id : ids_.value_or(ids)) {
    if (std::find(ids.begin(), ids.end(), id) == ids.end()) return fmt::format("export {} was removed", id);
  }
  ids_ = std::move(ids);
  return std::nullopt;
}

}  // namespace aenv::block
