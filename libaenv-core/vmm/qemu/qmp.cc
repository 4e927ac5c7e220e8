#include "vmm/qemu/qmp.h"

#include <array>

#include "base/json.h"
#include "base/socket.h"

namespace aenv::vmm {
namespace {

constexpr size_t kMaxMessageBytes = kMiB;

Error qemu_gone() { return {ErrorCode::kDisconnected, "QEMU exited"}; }

void send_to_qemu(int socket, ByteView bytes, Deadline deadline) try {
  send_all(socket, bytes, "QEMU", deadline);
} catch (const Error& error) {
  if (error.code() == ErrorCode::kDisconnected) throw qemu_gone();
  throw;
}

}  // namespace

Qmp::Qmp(UniqueFd socket) : socket_(std::move(socket)) { post("qmp_capabilities", {}, Deadline::never()); }

void Qmp::post(std::string_view command, const Json& arguments, Deadline deadline) {
  Json request{{"execute", command}, {"id", ++last_id_}};
  if (!arguments.is_null()) request["arguments"] = arguments;
  send_to_qemu(socket_.get(), as_bytes(dump_json(request)), deadline);
}

Json Qmp::execute(std::string_view command, const Json& arguments, Deadline deadline) {
  post(command, arguments, deadline);
  // Replies with an ID below `first` belong to commands that we have stopped waiting for, and are ignored.
  const uint64_t first = std::exchange(first_awaited_id_, last_id_ + 1);
  for (;;) {
    Json reply = receive(deadline);
    const uint64_t id = decoding("QEMU's reply", [&] { return reply.value("id", uint64_t{0}); });
    if (id >= first && reply.contains("error")) {
      throw Error(ErrorCode::kVmmRefused,
                  "QEMU: " + decoding("QEMU's reply", [&] { return reply["error"].value("desc", ""); }));
    }
    if (id == last_id_) return std::move(reply["return"]);
  }
}

void Qmp::load_state(int their_fd, UniqueFd socket, ByteView state, Deadline deadline) {
  const Json events{{"capability", "events"}, {"state", true}};
  post("migrate-set-capabilities", {{"capabilities", Json::array({events})}}, deadline);
  execute("migrate-incoming", {{"uri", fmt::format("fd:{}", their_fd)}}, deadline);
  send_to_qemu(socket.get(), state, deadline);
  socket.reset();  // so that a state that is cut short is an error, rather than a hang
  await_migration(deadline);
}

void Qmp::await_migration(Deadline deadline) {
  while (migration_status_ != "completed" && migration_status_ != "failed") receive(deadline);
  if (std::exchange(migration_status_, {}) == "failed") throw qemu_gone();  // QEMU exits after a failed load
}

Json Qmp::receive(Deadline deadline) {
  size_t end = 0;
  while ((end = unread_.find('\n')) == std::string::npos) {
    if (unread_.size() > kMaxMessageBytes) fail(ErrorCode::kFailed, "QEMU sent an endless message");
    std::array<std::byte, 4 * kKiB> buffer;
    if (!wait_readable(socket_.get(), deadline))
      throw Error(ErrorCode::kNoAnswer, "QEMU did not answer in time");
    const size_t count = read_some(socket_.get(), buffer, "QEMU");
    if (count == 0) throw qemu_gone();
    unread_ += as_text({buffer.data(), count});
  }
  Json message = parse_json(std::string_view(unread_).substr(0, end), "QEMU's reply");
  unread_.erase(0, end + 1);
  decoding("QEMU's event", [&] {
    if (message.value("event", "") == "MIGRATION") message.at("data").at("status").get_to(migration_status_);
  });
  return message;
}

}  // namespace aenv::vmm
