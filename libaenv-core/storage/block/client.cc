#include "storage/block/client.h"

#include <thread>

#include "base/disk_reserve.h"
#include "base/json.h"
#include "base/lock.h"
#include "base/rpc.h"
#include "base/shared_process.h"
#include "base/socket.h"
#include "base/text.h"
#include "storage/block/record.h"
#include "storage/block/succession.h"
#include "storage/block/wire.h"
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

// The socket is bound here, so a request can be sent before the daemon has even started. Empty if there is no
// daemon and none may be started.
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
  Json result;
};

// Every request may be sent twice, as when the daemon dies or leaves just then.
Answer ask(const DaemonFiles& files, Json request, Start start) {
  // These are the requests that make the daemon work for us.
  if (start == Start::kIfAbsent && request["op"] != "stop") {
    replace_daemon_if_hampered(files);
    request["access"] = cache::known_access();
  }
  for (int attempt = 1;; ++attempt) {
    UniqueFd connection = connect_to_daemon(files, start);
    if (!connection) return {};
    try {
      Json result = call(connection.get(), request, kPeer, Deadline::after(kCallTimeout));
      return {std::move(connection), std::move(result)};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDisconnected) throw;
      if (attempt < kMaxAttempts) continue;
      const std::string log = last_lines(read_file_if_exists(files.log()).value_or(""), 1);
      fail(ErrorCode::kFailed, "{}{}{}", error.what(), log.empty() ? "" : "; its log ends: ", log);
    }
  }
}

// What a daemon that is no longer running has left.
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

// A daemon is started only for an export that an earlier one left.
Answer ask_about(const store::Store& store, const std::string& id, Json request) {
  const DaemonFiles files(store);
  request["id"] = id;
  Answer answer = ask(files, request, Start::kNever);
  if (answer.connection) return answer;
  request["id"] = find_in(list_unserved(files), id).id;
  return ask(files, std::move(request), Start::kIfAbsent);
}

template <typename T>
T decode(const Json& result) {
  return decoding("the reply of the block daemon", [&] { return result.get<T>(); });
}

}  // namespace

ExportInfo Client::add(const ExportRequest& request) const {
  Json message{{"op", "add"}, {"request", request}};
  if (request.upper_folder || request.private_upper)
    message["disk_reserve"] = DiskReserve::from(store::Settings::load(store_)).to_string();
  return decode<ExportInfo>(ask(DaemonFiles(store_), std::move(message), Start::kIfAbsent).result);
}

void Client::release(const ProcessId& holder) const {
  ask(DaemonFiles(store_), {{"op", "release"}, {"holder", holder.to_string()}}, Start::kNever);
}

void Client::remove(const std::string& id, bool force) const {
  ask_about(store_, id, {{"op", "remove"}, {"force", force}});
}

std::vector<ExportInfo> Client::list() const {
  const DaemonFiles files(store_);
  const Answer answer = ask(files, {{"op", "list"}}, Start::kNever);
  return answer.connection ? decode<std::vector<ExportInfo>>(answer.result) : list_unserved(files);
}

ExportInfo Client::stat(const std::string& id) const {
  const DaemonFiles files(store_);
  const Answer answer = ask(files, {{"op", "stat"}, {"id", id}}, Start::kNever);
  return answer.connection ? decode<ExportInfo>(answer.result) : find_in(list_unserved(files), id);
}

bool Client::restack(const std::string& id, const Path& destination) const {
  return begin_restack(id, destination).wait();
}

PendingRestack Client::begin_restack(const std::string& id, const Path& destination) const {
  Answer answer = ask_about(store_, id, {{"op", "restack"}, {"destination", encode_path(destination)}});
  return {*this, id, destination, std::move(answer.connection), decode<bool>(answer.result)};
}

void Client::rebase(const std::string& id, const std::vector<Path>& layers) const {
  ask_about(store_, id, {{"op", "rebase"}, {"layers", encode_paths(layers)}});
}

void Client::resize(const std::string& id, uint64_t size_bytes) const {
  ask_about(store_, id, {{"op", "resize"}, {"size_bytes", size_bytes}});
}

void Client::flush(const std::string& id) const { ask_about(store_, id, {{"op", "flush"}}); }

void Client::begin_trim(const std::string& id) const { ask_about(store_, id, {{"op", "begin-trim"}}); }

bool Client::needs_trim(const std::string& id, const std::vector<layer::ByteRange>& unused) const {
  return decode<bool>(
      ask_about(store_, id, {{"op", "needs-trim"}, {"unused", encode_ranges(unused)}}).result);
}

void Client::trim(const std::string& id, const std::vector<layer::ByteRange>& unused) const {
  ask_about(store_, id, {{"op", "trim"}, {"unused", encode_ranges(unused)}});
}

Watch Client::watch(const ProcessId& holder) const {
  Watch watch(store_, holder);
  if (const auto failure = watch.failure()) fail(ErrorCode::kFailed, "{}", *failure);
  return watch;
}

std::optional<DaemonInfo> Client::daemon() const {
  const Answer answer = ask(DaemonFiles(store_), {{"op", "status"}}, Start::kNever);
  if (!answer.connection) return std::nullopt;
  const Json& status = answer.result;
  return decoding(kPeer, [&] {
    return DaemonInfo{status.at("pid"), status.at("keeper_pid"), status.at("io_uring"), status.at("stays")};
  });
}

bool Client::restart() const {
  const DaemonFiles files(store_);
  if (replace_daemon_if_foreign(files)) return daemon().has_value();
  const Answer answer = ask(files, {{"op", "restart"}}, Start::kNever);
  if (!answer.connection) return false;
  // The connection ends with the old program, and the next is answered by the new one.
  if (!wait_readable(answer.connection.get(), Deadline::after(kCallTimeout))) {
    fail(ErrorCode::kRetry, "{} has not restarted yet", kPeer);
  }
  return daemon().has_value();
}

void Client::stop(bool force) const {
  const DaemonFiles files(store_);
  // A daemon that was killed leaves mounts and devices, which takes another to clear away.
  const Answer answer = ask(files, {{"op", "stop"}, {"force", force}},
                            path_exists(files.socket()) ? Start::kIfAbsent : Start::kNever);
  if (!answer.connection) return;
  const UniqueFd process = ProcessId::parse(decode<std::string>(answer.result)).open();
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
      receive_reply(connection_.get(), kPeer, Deadline::after(kCallTimeout));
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
    Answer answer = ask(files, {{"op", "watch"}, {"holder", holder_.to_string()}}, Start::kIfAbsent);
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
