#include "base/error.h"
#include "base/socket.h"
#include "storage/block/nbd_protocol.h"

namespace aenv::block::nbd {
namespace {

constexpr std::string_view kNbdClient = "an NBD client";
constexpr std::chrono::seconds kHandshakeTimeout{30};
constexpr uint32_t kMaxOptionBytes = 64 * kKiB;

constexpr uint64_t kGreetingMagic = 0x4e42444d41474943;
constexpr uint64_t kOptionMagic = 0x49484156454f5054;
constexpr uint64_t kOptionReplyMagic = 0x3e889045565a9;
constexpr uint16_t kFixedNewstyle = 1;
constexpr uint16_t kNoZeroes = 2;

enum Option : uint32_t { kExportName = 1, kAbort = 2, kList = 3, kInfo = 6, kGo = 7 };
enum Reply : uint32_t {
  kAck = 1,
  kServer = 2,
  kInformation = 3,
  kUnsupported = 0x80000001,
  kInvalid = 0x80000003,
  kUnknownExport = 0x80000006,
};
enum Information : uint16_t { kAboutExport = 0, kAboutBlockSize = 3 };
enum ExportFlag : uint16_t {
  kHasFlags = 1 << 0,
  kReadOnly = 1 << 1,
  kTakesFlush = 1 << 2,
  kTakesFua = 1 << 3,
  kTakesTrim = 1 << 5,
  kTakesWriteZeroes = 1 << 6,
  kMultipleConnections = 1 << 8,
  kFastZero = 1 << 11,
};

template <typename... Fields>
std::string big_endian(Fields... fields) {
  std::string bytes((sizeof fields + ...), '\0');
  std::byte* at = as_mutable_bytes(bytes).data();
  ((store_be(at, fields), at += sizeof fields), ...);
  return bytes;
}

class Handshake {
 public:
  Handshake(int socket, const Disk& disk, std::string_view name)
      : socket_(socket), disk_(disk), name_(name) {}

  bool run() {
    send(big_endian(kGreetingMagic, kOptionMagic, uint16_t{kFixedNewstyle | kNoZeroes}));
    std::array<std::byte, 4> flags{};
    if (!receive(flags)) return false;
    for (;;) {
      std::array<std::byte, 16> header{};
      if (!receive(header) || load_be<uint64_t>(&header[0]) != kOptionMagic) return false;
      option_ = load_be<uint32_t>(&header[8]);
      const auto length = load_be<uint32_t>(&header[12]);
      if (length > kMaxOptionBytes) return false;
      std::string data(length, '\0');
      if (!receive(as_mutable_bytes(data))) return false;

      switch (option_) {
        case kExportName:
          if (!is_ours(data)) return false;
          send(size_and_flags() +
               std::string((load_be<uint32_t>(flags.data()) & kNoZeroes) != 0 ? 0 : 124, '\0'));
          return true;
        case kAbort:
          reply(kAck);
          return false;
        case kList:
          reply(kServer, big_endian(static_cast<uint32_t>(name_.size())) + std::string(name_));
          reply(kAck);
          break;
        case kInfo:
        case kGo:
          if (describe(data) && option_ == kGo) return true;
          break;
        default:
          reply(kUnsupported);
      }
    }
  }

 private:
  bool describe(std::string_view data) {
    if (data.size() < 6 || load_be<uint32_t>(as_bytes(data).data()) > data.size() - 6) {
      reply(kInvalid);
      return false;
    }
    if (!is_ours(data.substr(4, load_be<uint32_t>(as_bytes(data).data())))) {
      reply(kUnknownExport);
      return false;
    }
    reply(kInformation, big_endian(uint16_t{kAboutExport}) + size_and_flags());
    reply(kInformation,
          big_endian(uint16_t{kAboutBlockSize}, uint32_t{1}, uint32_t{layer::kPageBytes}, kMaxPayloadBytes));
    reply(kAck);
    return true;
  }

  [[nodiscard]] bool is_ours(std::string_view name) const { return name.empty() || name == name_; }
  [[nodiscard]] std::string size_and_flags() const {
    const int changes = kTakesFlush | kTakesFua | kTakesTrim | kTakesWriteZeroes | kFastZero;
    return big_endian(disk_.size_bytes(), static_cast<uint16_t>(kHasFlags | kMultipleConnections |
                                                                (disk_.writable() ? changes : kReadOnly)));
  }
  void reply(uint32_t type, const std::string& data = {}) {
    send(big_endian(kOptionReplyMagic, option_, type, static_cast<uint32_t>(data.size())) + data);
  }
  void send(std::string_view bytes) { send_all(socket_, as_bytes(bytes), kNbdClient, deadline_); }
  bool receive(MutableBytes bytes) {
    return read_up_to(socket_, bytes, kNbdClient, deadline_) == bytes.size();
  }

  int socket_;
  const Disk& disk_;
  std::string_view name_;
  Deadline deadline_ = Deadline::after(kHandshakeTimeout);
  uint32_t option_ = 0;
};

}  // namespace

bool negotiate(int socket, const Disk& disk, std::string_view name) {
  return Handshake(socket, disk, name).run();
}

}  // namespace aenv::block::nbd
