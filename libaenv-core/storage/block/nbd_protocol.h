#pragma once

// The part of the Network Block Device protocol that we speak: fixed newstyle, with simple replies.

#include <cstdint>

#include "storage/block/disk.h"

namespace aenv::block::nbd {

constexpr uint32_t kRequestMagic = 0x25609513;
constexpr uint32_t kReplyMagic = 0x67446698;
constexpr size_t kRequestBytes = 28;
constexpr size_t kReplyBytes = 16;
constexpr uint32_t kMaxPayloadBytes = 32 * kMiB;

enum Command : uint16_t { kRead = 0, kWrite = 1, kDisconnect = 2, kFlush = 3, kTrim = 4, kWriteZeroes = 6 };
constexpr uint16_t kForceUnitAccess = 1;

// Performs the handshake, and returns false if the client gave up. A socket serves one disk, under `name` or
// the empty name.
bool negotiate(int socket, const Disk& disk, std::string_view name);

// Answers requests until the client leaves, breaks the protocol, or the socket is shut down. The socket must
// be non-blocking, and SIGPIPE must be ignored.
void transmit(int socket, const std::shared_ptr<Disk>& disk);

}  // namespace aenv::block::nbd
