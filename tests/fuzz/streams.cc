// Parsers of what arrives on a socket: from a VMM, a guest or a client.

#include <openssl/ssl.h>
#include <sys/socket.h>

#include <thread>

#include "base/socket.h"
#include "fuzz/target.h"
#include "guest/protocol/link.h"
#include "guest/protocol/session.h"
#include "net/greeting.h"
#include "server/envd/rpc.h"
#include "storage/block/nbd_protocol.h"
#include "storage/layer/writer.h"

namespace aenv::fuzz {
namespace {

using agent::FrameType;

// Longer than any input may take, so that a wait shows as a hang.
constexpr std::chrono::minutes kTimeout{10};
// Fits in a socket's buffer.
constexpr size_t kMaxInputBytes = 64 * kKiB;

// The other end of a connection. It says its piece, and then only listens.
class Peer {
 public:
  explicit Peer(std::string_view input) {
    std::tie(ours_, theirs_) = make_socket_pair();
    write_all(theirs_.get(), as_bytes(input.substr(0, kMaxInputBytes)), "the input");
    ::shutdown(theirs_.get(), SHUT_WR);
    set_nonblocking(ours_.get());
    listener_ = std::jthread([this] {
      std::vector<char> buffer(64 * kKiB);
      while (::read(theirs_.get(), buffer.data(), buffer.size()) > 0) {
      }
    });
  }
  ~Peer() { ::shutdown(theirs_.get(), SHUT_RDWR); }

  [[nodiscard]] int socket() const { return ours_.get(); }
  UniqueFd take() { return std::move(ours_); }

 private:
  UniqueFd ours_, theirs_;
  std::jthread listener_;
};

template <typename... Numbers>
std::string big_endian(Numbers... numbers) {
  std::string bytes((sizeof numbers + ...), '\0');
  std::byte* at = as_mutable_bytes(bytes).data();
  ((store_be(at, numbers), at += sizeof numbers), ...);
  return bytes;
}

// --- NBD

struct ScratchDisk {
  static constexpr uint64_t kBytes = kMiB;
  // In memory, since clients ask for syncs.
  const Path folder = fmt::format("/dev/shm/aenv-fuzz-{}", ::getpid());
  block::StackCache stacks;
  std::shared_ptr<block::Disk> disk;

  ScratchDisk() {
    auto upper = std::make_unique<block::UpperFolder>(folder / "upper");
    const UniqueFd base = open_file(folder / "base", O_WRONLY | O_CREAT);
    layer::LayerWriter writer(base.get(), "base", {.virtual_size_bytes = kBytes});
    writer.write(kBytes / 8, as_bytes(std::string(kBytes / 2, 'b')));
    writer.seal();
    auto contents = upper->open({folder / "base"}, kBytes, stacks);
    disk = std::make_shared<block::Disk>(std::move(upper), std::move(contents), no_progress());
  }
  ~ScratchDisk() {
    disk->close();
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }
};

void serve_nbd(std::string_view input) {
  const ScratchDisk scratch;
  const Peer client(input);
  if (!block::nbd::negotiate(client.socket(), *scratch.disk, "disk"))
    fail(ErrorCode::kDamaged, "no handshake");
  block::nbd::transmit(client.socket(), scratch.disk);
}

std::vector<std::string> nbd_seeds() {
  using namespace block::nbd;
  const auto option = [](uint32_t number, const std::string& data) {
    return "IHAVEOPT" + big_endian(number, static_cast<uint32_t>(data.size())) + data;
  };
  const auto request = [](uint16_t command, uint64_t offset, uint32_t length, uint16_t flags = 0) {
    return big_endian(kRequestMagic, flags, command, uint64_t{7}, offset, length);
  };
  const std::string name = big_endian(uint32_t{4}) + "disk" + big_endian(uint16_t{0});
  const std::string work = request(kWrite, 500, 40) + std::string(40, 'x') + request(kRead, 0, 8192) +
                           request(kTrim, 4096, 65536) + request(kWriteZeroes, 3, 1000, kForceUnitAccess) +
                           request(kRead, 0, 256 * kKiB) + request(kFlush, 0, 0) + request(kDisconnect, 0, 0);
  return {big_endian(uint32_t{3}) + option(3, "") + option(6, name) + option(7, name) + work,
          big_endian(uint32_t{1}) + option(8, "") + option(1, "disk") + work};
}

// --- The agent's protocol, from a hostile guest

void hear_guest(std::string_view input) {
  const Deadline deadline = Deadline::after(kTimeout);
  const auto refused = [&](auto&& hear) {
    try {
      Peer guest(input);
      hear(guest.take());
      return 0;
    } catch (const Error&) {
      return 1;
    }
  };
  const int refusals =
      refused([&](UniqueFd guest) {
        agent::run_quietly(agent::once(std::move(guest)), {.argv = {"x"}}, deadline);
      }) +
      refused([&](UniqueFd guest) { agent::list_commands(std::move(guest), deadline); }) +
      refused([&](UniqueFd guest) {
        agent::Link link({});
        const UniqueFd client = link.open_client();
        link.connect(std::move(guest));
        require(wait_readable(link.broken_fd(), deadline), "a link notices the end of its guest");
        link.greet({}, deadline);
      });
  if (refusals == 3) fail(ErrorCode::kDamaged, "no reader took it");
}

std::vector<std::string> guest_seeds() {
  using namespace agent;
  const auto stream = [](const std::vector<std::pair<FrameType, std::string>>& frames) {
    FrameWriter writer;
    for (const auto& [type, payload] : frames)
      writer.add({type, type == FrameType::kAnswer ? 0U : 1U, payload});
    auto [near, far] = make_socket_pair();
    writer.write_to(near.get());
    near.reset();
    return read_to_end(far.get(), "a seed", kMiB);
  };
  return {stream({{FrameType::kAnswer, encode(Answer())},
                  {FrameType::kStarted, encode(Started{CommandId{1}, 9, 5, 2})},
                  {FrameType::kStdout, "out"},
                  {FrameType::kStderr, "err\n"},
                  {FrameType::kStdinTaken, encode(Taken{2})},
                  {FrameType::kExit, encode(Exit())}}),
          stream({{FrameType::kListed, encode(Listed{CommandId{2}, 3, {"sh", "-c"}})},
                  {FrameType::kDone, ""},
                  {FrameType::kFailure, encode(Failure{FailureKind::kNoSuchUser, "no"})}})};
}

// --- Connect frames, and the HTTP that carries them

void serve_call(std::string_view input) try {
  const Peer client(input);
  const auto stream = http::Stream::to_client(client.socket(), nullptr);
  http::MessageReader reader(*stream, http::MessageReader::Kind::kRequests);
  const Deadline deadline = Deadline::after(kTimeout);
  http::Exchange exchange(*stream, reader, reader.read_head(deadline), kTimeout);
  static_cast<void>(exchange.query_list("state"));
  const bool streams = exchange.path() == "/stream";
  server::Rpc call(exchange, streams);
  const auto look_at = [](const http::JsonFields& request) {
    const http::JsonFields process = request.object("process");
    static_cast<void>(process.texts("args"));
    static_cast<void>(process.variables("envs"));
    static_cast<void>(request.number("pid", 1, UINT32_MAX));
  };
  call.serve([&] {
    static_cast<void>(call.user());
    if (!streams) return look_at(call.request());
    while (const auto request = call.next_request(deadline)) look_at(*request);
  });
  if (!exchange.notes.error.empty()) fail(ErrorCode::kDamaged, "{}", exchange.notes.error);
} catch (const Error& error) {
  if (error.code() != ErrorCode::kClientGone) throw;
  fail(ErrorCode::kDamaged, "it ends early");
}

std::vector<std::string> call_seeds() {
  const std::string message = R"({"process": {"args": ["a", "\u00e9"], "envs": {"K": "v"}}, "pid": 7})";
  const std::string frame = big_endian(uint8_t{0}, static_cast<uint32_t>(message.size())) + message;
  const std::string streaming =
      "POST /stream HTTP/1.1\r\nHost: a\r\nContent-Type: application/connect+json\r\nConnect-Timeout-Ms: "
      "900\r\n";
  return {
      fmt::format("{}Content-Length: {}\r\n\r\n{}{}", streaming, 2 * frame.size(), frame, frame),
      streaming + "Transfer-Encoding: chunked\r\n\r\n" + http::format_chunk(frame.substr(0, 3)) +
          http::format_chunk(frame.substr(3)) + http::format_chunk(""),
      fmt::format("POST /one?state=a,%62 HTTP/1.1\r\nHost: a\r\nAuthorization: Basic dXNlcjo=\r\n"
                  "Expect: 100-continue\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
                  message.size(), message)};
}

// --- SNI and Host

void read_name(std::string_view input) {
  const auto greeting = net::read_greeting(input);
  // The proxy decides as soon as it gets an answer, so what comes later must not name anyone else.
  if (const auto early = net::read_greeting(input.substr(0, input.size() / 2)); early && !early->name.empty())
    require(greeting && greeting->name == early->name, "a name does not depend on how the bytes arrive");
  if (!greeting || greeting->name.empty()) fail(ErrorCode::kDamaged, "it names nobody");
  require(std::ranges::all_of(greeting->name, [](char letter) { return letter > ' ' && letter < 127; }),
          "a name is plain text");
}

std::vector<std::string> greeting_seeds() {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  const std::unique_ptr<SSL, void (*)(SSL*)> client(SSL_new(context.get()), SSL_free);
  BIO* sent = BIO_new(BIO_s_mem());
  SSL_set_bio(client.get(), BIO_new(BIO_s_mem()), sent);
  SSL_set_tlsext_host_name(client.get(), "Good.test");
  SSL_connect(client.get());
  std::string hello(BIO_ctrl_pending(sent), '\0');
  BIO_read(sent, hello.data(), static_cast<int>(hello.size()));
  return {hello, hello + hello, "GET / HTTP/1.1\r\nhost: good.test:80\r\nAccept: */*\r\n\r\n"};
}

}  // namespace

std::vector<Target> stream_targets() {
  return {{"nbd", nbd_seeds, serve_nbd},
          {"agent", guest_seeds, hear_guest},
          {"connect", call_seeds, serve_call},
          {"sni", greeting_seeds, read_name}};
}

}  // namespace aenv::fuzz
