#include "storage/block/nbd.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <list>
#include <thread>

#include "base/error.h"
#include "base/socket.h"
#include "storage/block/nbd_protocol.h"

namespace aenv::block {
namespace {

// Each connection takes a thread, so this limit keeps an untrusted VMM from using up the daemon's threads.
constexpr size_t kMaxConnections = 64;

class NbdEndpoint final : public Endpoint {
 public:
  NbdEndpoint(Path socket, std::string name, std::shared_ptr<Disk> disk)
      : path_(std::move(socket)), name_(std::move(name)), disk_(std::move(disk)) {
    listener_ = listen_unix(path_);
    if (::chmod(path_.parent_path().c_str(), 0755) != 0 || ::chmod(path_.c_str(), 0666) != 0) {
      fail_errno("{}", path_.native());
    }
    acceptor_ = std::jthread([this](const std::stop_token& stop) { accept_until(stop); });
  }

  ~NbdEndpoint() override {
    acceptor_.request_stop();
    ::shutdown(listener_.get(), SHUT_RDWR);
    acceptor_.join();
    for (const Connection& connection : connections_) ::shutdown(connection.socket.get(), SHUT_RDWR);
    connections_.clear();
    ::unlink(path_.c_str());
    std::remove(path_.parent_path().c_str());
  }

  [[nodiscard]] std::string location() const override {
    return fmt::format("nbd+unix:///{}?socket={}", name_, path_.native());
  }

 private:
  struct Connection {
    UniqueFd socket;
    std::atomic<bool> over = false;
    std::jthread thread;
  };

  void accept_until(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      try {
        UniqueFd socket = accept_client(listener_.get());
        connections_.remove_if([](const Connection& old) { return old.over || !old.thread.joinable(); });
        if (!socket || connections_.size() >= kMaxConnections) continue;
        Connection& connection = connections_.emplace_back();
        connection.socket = std::move(socket);
        connection.thread = std::jthread([this, &connection] { serve(connection); });
      } catch (const std::exception&) {
        // Unless we are being stopped, the process has run out of descriptors or threads. Wait, and try
        // again.
        if (!stop.stop_requested()) std::this_thread::sleep_for(Milliseconds(50));
      }
    }
  }

  void serve(Connection& connection) {
    const int socket = connection.socket.get();
    try {
      set_nonblocking(socket);
      if (nbd::negotiate(socket, *disk_, name_)) nbd::transmit(socket, disk_);
    } catch (const std::exception&) {
      // The client learns of the error when the connection is shut down.
    }
    ::shutdown(socket, SHUT_RDWR);
    connection.over = true;
  }

  const Path path_;
  const std::string name_;
  const std::shared_ptr<Disk> disk_;
  UniqueFd listener_;
  std::list<Connection> connections_;  // used only by the `acceptor_` thread until it is joined
  std::jthread acceptor_;
};

}  // namespace

std::unique_ptr<Endpoint> serve_nbd(const Path& socket, const std::string& name, std::shared_ptr<Disk> disk) {
  return std::make_unique<NbdEndpoint>(socket, name, std::move(disk));
}

}  // namespace aenv::block
