#pragma once

#include <sys/mman.h>

#include <array>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "guest/protocol/messages.h"
#include "net/layout.h"
#include "vmm/driver/page_set.h"

namespace aenv::test {

// In place of a guest: its memory, its first disk, and an agent that knows these commands.
//
//   poke OFFSET [TEXT]   fills a page of memory with the text, then zeros     peek OFFSET   prints that text
//   put TEXT             the same for the disk's first sector                 get           prints that
//   delete               from then on, lists that sector when it is asked what is free
//   hold                 prints a line, and runs until the command `release`
//   udp ADDRESS TEXT     sends a datagram to port 9000 through the TAP
//
// Any other succeeds and does nothing.
struct Guest {
  char* memory = nullptr;
  UniqueFd disk, tap;
  std::set<uint64_t> touched;  // the pages that it or its ancestors ever wrote
  std::set<uint64_t> dirty;
  std::optional<agent::ChannelId> holder;
  bool deleted = false;

  void map_memory(uint64_t size_bytes, int file) {
    void* start = ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_NORESERVE | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    if (start == MAP_FAILED) fail_errno("mapping memory");
    memory = static_cast<char*>(start);
  }

  void receive(const agent::Frame& frame, agent::FrameWriter& out) {
    using agent::FrameType;
    if (frame.type < FrameType::kAnswer)
      out.add({FrameType::kAnswer, frame.channel, encode(agent::Answer())});
    if (frame.type != FrameType::kRun) return;
    std::vector<std::string> words = agent::decode<agent::Run>(frame.payload).argv;
    words.resize(3);
    out.add({FrameType::kStarted, frame.channel, encode(agent::Started{agent::CommandId{1}})});
    out.add({FrameType::kStdout, frame.channel, run(words)});
    if (words[0] == "hold") {
      holder = frame.channel;
      return;
    }
    if (words[0] == "release" && holder) out.add({FrameType::kExit, *holder, encode(agent::Exit{7})});
    out.add({FrameType::kExit, frame.channel, encode(agent::Exit())});
  }

  void send_datagram(const net::Address& to, const std::string& text) const {
    constexpr size_t kVirtioHeaderBytes = 10;
    constexpr uint32_t kPort = 9000;
    const auto udp_bytes = static_cast<uint32_t>(8 + text.size());
    const uint32_t source = net::layout::kGuest.v4_number(), target = to.v4_number();
    // The headers of IP and UDP.
    std::array<uint32_t, 7> words{0x45000014 + udp_bytes, 0, 0x40110000, source, target, kPort << 16 | kPort,
                                  udp_bytes << 16};
    uint64_t sum = 0;
    for (const uint32_t word : std::span(words).first(5)) sum += word;
    words[2] |= 0xffff - sum % 0xffff;
    std::string frame(kVirtioHeaderBytes, '\0');
    frame.append(net::layout::kGatewayMac.begin(), net::layout::kGatewayMac.end())
        .append("\6\0\0\0\0\2\x08\0", 8);
    for (const uint32_t word : words) {
      for (const int shift : {24, 16, 8, 0}) frame += static_cast<char>(word >> shift);
    }
    write_all(tap.get(), as_bytes(frame + text), "the TAP");
  }

  std::string run(const std::vector<std::string>& words) {
    std::string sector = words[1];
    sector.resize(512);
    if (words[0] == "poke") {
      const uint64_t offset = std::stoull(words[1]);
      std::strncpy(memory + offset, words[2].c_str(), vmm::kPageBytes);
      touched.insert(offset);
      dirty.insert(offset);
    }
    if (words[0] == "udp") send_datagram(net::Address::parse(words[1]).value(), words[2]);
    if (words[0] == "peek") return memory + std::stoull(words[1]);
    if (words[0] == "put") pwrite_all(disk.get(), as_bytes(sector), 0, "the disk");
    if (words[0] == "delete") deleted = true;
    if (words[0] == "free-ranges" && deleted) {
      std::array<std::byte, 2 * sizeof(uint64_t)> range{};
      store_le(&range[sizeof(uint64_t)], uint64_t{sector.size()});
      return std::string(as_text(range));
    }
    if (words[0] == "get") {
      pread_exact(disk.get(), as_mutable_bytes(sector), 0, "the disk");
      return sector.substr(0, sector.find('\0'));
    }
    return words[0] == "hold" ? "holding\n" : "";
  }
};

}  // namespace aenv::test
