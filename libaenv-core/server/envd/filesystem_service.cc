// envd's filesystem.Filesystem.

#include <sys/stat.h>

#include <csignal>

#include "base/json.h"
#include "base/random.h"
#include "base/wall_time.h"
#include "server/envd/envd.h"

namespace aenv::server {
namespace {

using agent::FrameType;

constexpr std::array kEventNames{"EVENT_TYPE_UNSPECIFIED", "EVENT_TYPE_CREATE", "EVENT_TYPE_WRITE",
                                 "EVENT_TYPE_REMOVE",      "EVENT_TYPE_RENAME", "EVENT_TYPE_CHMOD"};
// A watcher's ID begins with one of these prefixes, which says whether its events include the file's entry.
// The server therefore need not store that choice.
constexpr std::string_view kWithEntries = "we";
constexpr std::string_view kWithoutEntries = "wn";

std::string permissions_text(uint32_t mode) {
  std::string text = S_ISDIR(mode) ? "d" : S_ISLNK(mode) ? "L" : "-";
  for (int bit = 8; bit >= 0; --bit) text += ((mode >> bit) & 1U) != 0 ? "xwr"[bit % 3] : '-';
  return text;
}

Json describe(const guest::FileInfo& info) {
  const bool is_link = S_ISLNK(info.mode);
  Json entry{{"name", info.path == "/" ? "/" : Path(info.path).filename().native()},
             {"type", is_link              ? "FILE_TYPE_SYMLINK"
                      : S_ISDIR(info.mode) ? "FILE_TYPE_DIRECTORY"
                                           : "FILE_TYPE_FILE"},
             {"path", info.path},
             {"size", std::to_string(info.size_bytes)},
             {"mode", info.mode & ACCESSPERMS},
             {"permissions", permissions_text(info.mode)},
             {"owner", info.owner},
             {"group", info.group},
             {"modifiedTime", format_time(WallTime(WallTime::duration(info.modified_us)))}};
  if (is_link) entry.update({{"symlinkTarget", info.link_target}, {"isSymlink", true}});
  if (!info.attributes.empty()) entry["metadata"] = entries_as_object(info.attributes);
  return entry;
}

guest::FileRequest parse_file_request(const Envd& envd, const Rpc& rpc, const JsonFields& fields) {
  return {.path = fields.text("path").value_or(""),
          .user = envd.user_or_default(rpc.user()),
          .make_parents = true};
}

void reply_with_entry(const Envd& envd, Rpc& rpc, std::string_view job, const guest::FileRequest& request) {
  rpc.send({{"entry", describe(FileJob(envd.agent(), job, request, envd.exchange, rpc.deadline()).one())}});
}

void stat(const Envd& envd, Rpc& rpc) {
  reply_with_entry(envd, rpc, "stat", parse_file_request(envd, rpc, rpc.request()));
}

void make_folder(const Envd& envd, Rpc& rpc) {
  reply_with_entry(envd, rpc, "make-folder", parse_file_request(envd, rpc, rpc.request()));
}

void move(const Envd& envd, Rpc& rpc) {
  const JsonFields fields = rpc.request();
  guest::FileRequest request = parse_file_request(envd, rpc, fields);
  request.path = fields.required_text("source");
  request.destination = fields.required_text("destination");
  reply_with_entry(envd, rpc, "move", request);
}

void remove(const Envd& envd, Rpc& rpc) {
  guest::FileRequest request = parse_file_request(envd, rpc, rpc.request());
  request.idempotent = true;
  FileJob(envd.agent(), "remove", request, envd.exchange, rpc.deadline()).all();
  rpc.send(Json::object());
}

void list(const Envd& envd, Rpc& rpc) {
  const JsonFields fields = rpc.request();
  guest::FileRequest request = parse_file_request(envd, rpc, fields);
  request.depth = static_cast<uint32_t>(fields.number("depth", 0, UINT32_MAX).value_or(1));
  // The entries are gathered as text, which takes a tenth of the memory of JSON values.
  std::string entries;
  FileJob job(envd.agent(), "list", request, envd.exchange, rpc.deadline());
  for (const guest::FileInfo& info : job.all())
    entries.append(entries.empty() ? "" : ",").append(dump_json(describe(info)));
  envd.exchange.reply_text(200, "application/json", R"({"entries":[)" + entries + "]}");
}

Json describe_event(const guest::FileInfo& info, bool with_entry) {
  const auto number = static_cast<size_t>(info.event);
  Json event{{"name", info.event_name}, {"type", kEventNames[number < kEventNames.size() ? number : 0]}};
  if (with_entry && info.mode != 0) event["entry"] = describe(info);
  return event;
}

// Starts a watch, and returns once the guest is watching. If `id` is not empty, the watch outlives this
// connection and lasts until it is removed.
void begin_watch(const Envd& envd, const Rpc& rpc, const JsonFields& fields, const std::string& id,
                 GuestChannel& channel, RecordLines& lines) {
  if (fields.flag("allowNetworkMounts") == true)
    fail(ErrorCode::kUsage, "allowNetworkMounts is not supported by this server");
  guest::FileRequest request = parse_file_request(envd, rpc, fields);
  request.recursive = fields.flag("recursive").value_or(false);
  const agent::Run run{
      .argv = file_job_words("watch", request), .builtin = true, .outlives_client = !id.empty(), .note = id};
  channel.send(FrameType::kRun, agent::encode(run));
  for (;;) {
    const agent::Frame frame = channel.await(rpc.deadline());
    if (frame.type == FrameType::kExit) fail(ErrorCode::kFailed, "the sandbox could not watch");
    if (frame.type == FrameType::kStdout) lines.add(frame.payload);
    if (const auto record = lines.next()) return void(decode_file_info(*record));
  }
}

void watch(const Envd& envd, Rpc& rpc) {
  const JsonFields fields = rpc.request();
  const bool with_entries = fields.flag("includeEntry").value_or(false);
  GuestChannel channel = envd.channel();
  RecordLines lines;
  begin_watch(envd, rpc, fields, "", channel, lines);
  rpc.send({{"start", Json::object()}});
  const Json keepalive{{"keepalive", Json::object()}};
  for (;;) {
    while (const auto record = lines.next())
      rpc.send({{"filesystem", describe_event(decode_file_info(*record), with_entries)}});
    const agent::Frame frame = await_event(rpc, channel, keepalive);
    if (frame.type == FrameType::kExit) fail(ErrorCode::kFailed, "the watch was ended in the sandbox");
    if (frame.type == FrameType::kStdout) lines.add(frame.payload);
  }
}

void create_watcher(const Envd& envd, Rpc& rpc) {
  const JsonFields fields = rpc.request();
  const std::string id =
      std::string(fields.flag("includeEntry") == true ? kWithEntries : kWithoutEntries) + random_hex(16);
  GuestChannel channel = envd.channel();
  RecordLines lines;
  begin_watch(envd, rpc, fields, id, channel, lines);
  rpc.send({{"watcherId", id}});
}

agent::Listed find_watcher(GuestChannel& channel, const Rpc& rpc, const std::string& id) {
  for (agent::Listed& command : channel.list_running(rpc.deadline())) {
    if (command.builtin && command.note == id) return std::move(command);
  }
  fail(ErrorCode::kNotFound, "no watcher '{}'", id);
}

// The agent keeps the most recent output of a detached command. That output serves as the watcher's queue of
// events.
void poll_watcher(const Envd& envd, Rpc& rpc) {
  const std::string id = rpc.request().required_text("watcherId");
  GuestChannel channel = envd.channel();
  channel.send(FrameType::kAttach, agent::encode(agent::Attach{find_watcher(channel, rpc, id).command,
                                                               agent::AttachMode::kDrain}));
  RecordLines lines;
  std::string events;
  ReplyBudget budget;
  size_t counted_bytes = 0;
  for (agent::Frame frame = channel.await(rpc.deadline()); frame.type != FrameType::kDone;
       frame = channel.await(rpc.deadline())) {
    if (frame.type == FrameType::kStdout) lines.add(frame.payload);
    while (const auto record = lines.next()) {
      if (!budget.add(events.size() - std::exchange(counted_bytes, events.size())))
        fail(ErrorCode::kFailed, "the sandbox sent too many events");
      try {
        const auto info = agent::decode<guest::FileInfo>(*record);
        if (info.event != guest::FileEvent::kNone)
          events.append(events.empty() ? "" : ",")
              .append(dump_json(describe_event(info, id.starts_with(kWithEntries))));
      } catch (const Error&) {
        // The guest drops its oldest output when its buffer is full, so the first record may be incomplete.
        // It is skipped.
      }
    }
  }
  envd.exchange.reply_text(200, "application/json", R"({"events":[)" + events + "]}");
}

void remove_watcher(const Envd& envd, Rpc& rpc) {
  const std::string id = rpc.request().required_text("watcherId");
  GuestChannel channel = envd.channel();
  const agent::Listed watcher = find_watcher(channel, rpc, id);
  channel.feed({.pid = watcher.pid, .signal = SIGKILL}, rpc.deadline());
  channel.send(FrameType::kAttach, agent::encode(agent::Attach{watcher.command, agent::AttachMode::kWait}));
  while (channel.await(rpc.deadline()).type != FrameType::kExit) {
  }
  rpc.send(Json::object());
}

}  // namespace

std::vector<RpcMethod> filesystem_service() {
  return {{"/filesystem.Filesystem/Stat", stat},
          {"/filesystem.Filesystem/ListDir", list},
          {"/filesystem.Filesystem/MakeDir", make_folder},
          {"/filesystem.Filesystem/Move", move},
          {"/filesystem.Filesystem/Remove", remove},
          {"/filesystem.Filesystem/WatchDir", watch, true},
          {"/filesystem.Filesystem/CreateWatcher", create_watcher},
          {"/filesystem.Filesystem/GetWatcherEvents", poll_watcher},
          {"/filesystem.Filesystem/RemoveWatcher", remove_watcher}};
}

}  // namespace aenv::server
