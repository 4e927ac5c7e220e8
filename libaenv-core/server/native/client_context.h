#pragma once

#include <mutex>

#include "base/disk_reserve.h"
#include "build/tree.h"
#include "service/build_messages.h"
#include "service/wire.h"

namespace aenv::server::native {

// The connection to the remote command that requested a build. Any thread may call `tell`, but only one
// thread may receive.
class BuildClient {
 public:
  BuildClient(int socket, Milliseconds stall_timeout) : socket_(socket), stall_timeout_(stall_timeout) {}

  void tell(const service::BuildEvent& event);
  template <typename Message>
  Message receive() {
    return service::decode_body<Message>(receive_next(), "a message from the client");
  }
  void receive_bytes(MutableBytes buffer);
  [[nodiscard]] bool has_gone(Milliseconds wait = {}) const;

 private:
  Document receive_next();

  const int socket_;
  const Milliseconds stall_timeout_;
  std::mutex mutex_;  // keeps the messages of two threads from mixing
};

// A build context that stays on the client's host. Each folder and file is fetched once, when it is first
// needed, so the build does not see later changes to it. The client's file names are never used as paths on
// this host, since all contents go into one scratch file.
class ClientContext final : public build::Tree {
 public:
  ClientContext(BuildClient& client, build::TreeEntry root, const Path& scratch_file,
                const DiskReserve& reserve);

  // Notes that the build will read this file. Opening a file also fetches those that were announced after it,
  // in the same request.
  void announce(const build::TreeEntry& file);

  build::TreeEntry root() override { return root_; }
  std::vector<std::string> names(const build::TreeEntry& folder) override;
  std::optional<build::TreeEntry> child(const build::TreeEntry& folder, const std::string& name) override;
  image::StreamPtr open(const build::TreeEntry& file) override;
  [[nodiscard]] std::string explain_absence(const std::string& path) const override;

 private:
  using FolderEntries = std::map<std::string, build::TreeEntry>;
  struct Content {
    uint64_t size_bytes = 0;
    size_t position = 0;  // in `announced_`
    std::optional<uint64_t> offset_bytes;
    std::optional<ErrorMessage> error;
  };

  const FolderEntries& listing_of(const build::TreeEntry& folder);
  void fetch_from(size_t position);
  void receive(Content& content);

  BuildClient& client_;
  const build::TreeEntry root_;
  const UniqueFd scratch_;
  const DiskReserve reserve_;
  uint64_t scratch_bytes_ = 0;
  uint64_t listed_bytes_ = 0;
  std::map<std::string, FolderEntries> listings_;
  std::map<std::string, Content> contents_;
  std::vector<std::string> announced_;
};

}  // namespace aenv::server::native
