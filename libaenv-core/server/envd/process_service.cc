// envd's service process.Process. The guest's agent holds all the state of a process, so any server can find
// the process again, even after a pause or in a fork.

#include <csignal>

#include "base/base64.h"
#include "base/json.h"
#include "server/envd/envd.h"

namespace aenv::server {
namespace {

using agent::FrameType;

// Describes a command as the client requested it, with its tag, using the note that `start` stored with the
// command. A command that `aenv-vm exec` started has no such note, and is described by its arguments.
Json describe_process(const agent::Listed& command) {
  Json json;
  try {
    if (!command.note.empty()) json = parse_json(command.note, "a command's note");
  } catch (const Error&) {
    // The note comes from the guest, and so may be anything.
  }
  if (!json.is_object() || !json.contains("config")) {
    const bool is_shell = command.argv.empty();
    json = {{"config",
             {{"cmd", is_shell ? "/bin/sh" : command.argv[0]},
              {"args",
               std::vector<std::string>(command.argv.begin() + (is_shell ? 0 : 1), command.argv.end())}}}};
  }
  json["pid"] = command.pid;
  return json;
}

uint32_t pid_in(const JsonFields& selector) {
  return static_cast<uint32_t>(selector.number("pid", 0, UINT32_MAX).value_or(0));
}

agent::Listed find_command(GuestChannel& channel, const Rpc& rpc, const JsonFields& request) {
  const JsonFields selector = request.object("process");
  const auto tag = selector.text("tag");
  const uint32_t pid = pid_in(selector);
  if (!tag && !selector.has("pid")) fail(ErrorCode::kUsage, "process must give a pid or a tag");
  for (agent::Listed& command : channel.list_running(rpc.deadline())) {
    if (!command.builtin && (tag ? describe_process(command)["tag"] == *tag : command.pid == pid))
      return std::move(command);
  }
  fail(ErrorCode::kNotFound, "no process with {} is running",
       tag ? "that tag" : fmt::format("the PID {}", pid));
}

uint32_t find_pid(GuestChannel& channel, const Rpc& rpc, const JsonFields& request) {
  const JsonFields selector = request.object("process");
  return selector.has("pid") ? pid_in(selector) : find_command(channel, rpc, request).pid;
}

agent::WindowSize window_of(const JsonFields& request) {
  const JsonFields size = request.object("pty").object("size");
  const auto side = [&](const char* key) {
    return static_cast<uint16_t>(size.number(key, 0, UINT16_MAX).value_or(0));
  };
  return {side("rows"), side("cols")};
}

Json event(const char* kind, Json details) { return {{"event", {{kind, std::move(details)}}}}; }

Json end_event(const agent::Exit& exit) {
  const bool killed = exit.signal != 0;
  const char* name = ::sigdescr_np(static_cast<int>(exit.signal));
  const std::string status = killed ? fmt::format("signal: {}", name != nullptr ? name : "unknown")
                                    : fmt::format("exit status {}", exit.status);
  Json end{{"exitCode", killed ? -1 : static_cast<int>(exit.status & 0xff)},
           {"exited", !killed},
           {"status", status}};
  if (exit.status != 0) end["error"] = status;
  return event("end", std::move(end));
}

void send_start(Rpc& rpc, GuestChannel& channel) {
  const agent::Frame frame = channel.await(rpc.deadline());
  if (frame.type != FrameType::kStarted) fail(ErrorCode::kFailed, "the sandbox did not say what it started");
  rpc.send(event("start", {{"pid", agent::decode<agent::Started>(frame.payload).pid}}));
}

void send_events(Rpc& rpc, GuestChannel& channel, bool has_terminal) {
  const Json keepalive = event("keepalive", Json::object());
  for (;;) {
    const agent::Frame frame = await_event(rpc, channel, keepalive);
    if (frame.type == FrameType::kStdout || frame.type == FrameType::kStderr) {
      const char* stream = has_terminal ? "pty" : frame.type == FrameType::kStdout ? "stdout" : "stderr";
      rpc.send(event("data", {{stream, to_base64(frame.payload)}}));
    } else if (frame.type == FrameType::kExit) {
      const auto exit = agent::decode<agent::Exit>(frame.payload);
      if (exit.timed_out) fail(ErrorCode::kUpstreamTimeout, "the command's timeout has run out");
      return rpc.send(end_event(exit));
    }
  }
}

agent::Run parse_run(const Envd& envd, const Rpc& rpc, const JsonFields& request) {
  const JsonFields process = request.object("process");
  const std::string cwd = process.text("cwd").value_or("");
  const auto variables = process.variables("envs");
  agent::Run run{.argv = process.texts("args"),
                 .env = envd.environment(),
                 .working_dir = cwd.empty() ? envd.sandbox.vm.checkpoint.defaults.working_dir : cwd,
                 .user = envd.user_or_default(rpc.user()),
                 .has_stdin = request.flag("stdin").value_or(true),
                 .has_terminal = request.has("pty"),
                 .window = window_of(request),
                 .timeout_ms = static_cast<uint64_t>(rpc.timeout().value_or(Milliseconds(0)).count()),
                 .outlives_client = true,
                 .login = true};
  Json note{{"config", {{"cmd", process.required_text("cmd")}, {"args", run.argv}, {"envs", variables}}}};
  if (!cwd.empty()) note["config"]["cwd"] = cwd;
  if (const auto tag = request.text("tag")) note["tag"] = *tag;
  run.note = dump_json(note);
  run.make_working_dir = cwd.empty() && !run.working_dir.empty();
  run.argv.insert(run.argv.begin(), process.required_text("cmd"));
  for (const auto& [name, value] : variables) run.env.push_back(fmt::format("{}={}", name, value));
  return run;
}

void start(const Envd& envd, Rpc& rpc) {
  const agent::Run run = parse_run(envd, rpc, rpc.request());
  GuestChannel channel = envd.channel();
  channel.send(FrameType::kRun, agent::encode(run));
  envd.node.metrics.stage("spawn", [&] { send_start(rpc, channel); });
  send_events(rpc, channel, run.has_terminal);
}

void connect(const Envd& envd, Rpc& rpc) {
  const JsonFields request = rpc.request();
  GuestChannel channel = envd.channel();
  const agent::Listed command = find_command(channel, rpc, request);
  constexpr uint64_t kFromNow = UINT64_MAX;
  channel.send(FrameType::kAttach,
               agent::encode(agent::Attach{command.command, agent::AttachMode::kFollow, kFromNow, kFromNow}));
  send_start(rpc, channel);
  send_events(rpc, channel, command.has_terminal);
}

void list_processes(const Envd& envd, Rpc& rpc) {
  rpc.request();
  Json processes = Json::array();
  for (const agent::Listed& command : envd.channel().list_running(rpc.deadline())) {
    if (!command.builtin) processes.push_back(describe_process(command));
  }
  rpc.send({{"processes", processes}});
}

agent::Feed parse_input(const JsonFields& request) {
  const JsonFields input = request.object("input");
  auto bytes = from_base64(input.text(input.has("pty") ? "pty" : "stdin").value_or(""));
  if (!bytes) fail(ErrorCode::kUsage, "input is not base64");
  return {.input = std::move(*bytes)};
}

agent::Feed parse_close(const JsonFields& /*request*/) { return {.ends_input = true}; }

agent::Feed parse_resize(const JsonFields& request) { return {.window = window_of(request)}; }

agent::Feed parse_signal(const JsonFields& request) {
  const std::string name = request.is_number("signal")
                               ? std::to_string(request.number("signal", 0, INT32_MAX).value_or(0))
                               : request.required_text("signal");
  if (name == "SIGNAL_SIGKILL" || name == "9") return {.signal = SIGKILL};
  if (name == "SIGNAL_SIGTERM" || name == "15") return {.signal = SIGTERM};
  fail(ErrorCode::kUsage, "signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
}

template <agent::Feed (*Parse)(const JsonFields&)>
void feed(const Envd& envd, Rpc& rpc) {
  const JsonFields request = rpc.request();
  agent::Feed feed = Parse(request);
  GuestChannel channel = envd.channel();
  feed.pid = find_pid(channel, rpc, request);
  channel.feed(std::move(feed), rpc.deadline());
  rpc.send(Json::object());
}

void stream_input(const Envd& envd, Rpc& rpc) {
  GuestChannel channel = envd.channel();
  std::optional<uint32_t> pid;
  while (const auto message = rpc.next_request(rpc.deadline())) {
    if (message->has("start")) pid = find_command(channel, rpc, message->object("start")).pid;
    if (!message->has("data")) continue;
    if (!pid) fail(ErrorCode::kUsage, "start must come before data");
    agent::Feed feed = parse_input(message->object("data"));
    feed.pid = *pid;
    channel.feed(std::move(feed), rpc.deadline());
  }
  rpc.send(Json::object());
}

}  // namespace

std::vector<RpcMethod> process_service() {
  return {{"/process.Process/Start", start, true},
          {"/process.Process/Connect", connect, true},
          {"/process.Process/List", list_processes},
          {"/process.Process/SendInput", feed<parse_input>},
          {"/process.Process/StreamInput", stream_input, true},
          {"/process.Process/CloseStdin", feed<parse_close>},
          {"/process.Process/SendSignal", feed<parse_signal>},
          {"/process.Process/Update", feed<parse_resize>}};
}

}  // namespace aenv::server
