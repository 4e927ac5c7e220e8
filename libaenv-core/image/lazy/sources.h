#pragma once

#include <map>
#include <mutex>

#include "base/error.h"
#include "image/repo/object_store.h"
#include "image/repo/repository.h"
#include "storage/cache/stub.h"
#include "storage/store/store.h"

namespace aenv::lazy {

// Where a blob's bytes come from. Thread-safe.
class BlobSources {
 public:
  virtual ~BlobSources() = default;

  // As Repository::read_blob, from the first of the stub's sources that will give it.
  virtual void read(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                    const repo::TransferLimit& limit) = 0;
  // Like `read`, but never from a registry's mirror.
  virtual void read_without_mirrors(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                                    const repo::TransferLimit& limit) {
    read(stub, range, sink, limit);
  }
  // The same as `read`, but never from a peer, and not checked against the blob's sums.
  virtual void read_from_origin(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                                const repo::TransferLimit& limit) {
    read(stub, range, sink, limit);
  }
  // Whether the blob's stripes (see peer_link.h) come from different peers, in which case a read should stay
  // within one stripe.
  [[nodiscard]] virtual bool is_striped(const cache::Stub& /*stub*/) const { return false; }
};

// How a stub identifies a repository: Stub::server, and an entry of Stub::sources.
std::string server_of(repo::Location location);
cache::BlobSource source_of(const repo::Location& location, const repo::NetworkOptions& network);
// Names the stub's newest source, for use in messages.
std::string describe_source(const cache::Stub& stub);

// Whether a blob without sums may be read lazily from this location. Only a registry over TLS qualifies: a
// registry refuses a blob that does not match its digest, and TLS authenticates the registry. Whoever can
// write to a bucket or a folder can change a blob, and whoever is on the network path, or binds a loopback
// port first, can answer plain HTTP.
bool is_trusted_source(const repo::Location& location);
// Opens a repository, and ignores the registry mirrors in `options`.
std::unique_ptr<repo::SharedRepository> open_without_mirrors(const repo::Location& location,
                                                             repo::NetworkOptions options);

// The repositories that stubs name. Each is opened once for an environment, so that all layers share its
// connections and tokens.
//
// A source is reached with the environment that last worked for it. When that fails, each other environment
// that callers have sent is tried. So one job's login or proxy, or its lack of one, never fails another job's
// reads.
class Repositories final : public BlobSources {
 public:
  explicit Repositories(store::Store store) : store_(std::move(store)) {}

  // Adds a caller's encoded environment. Until there is one, this process's own is used.
  void add_access(const std::string& access);
  void read(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
            const repo::TransferLimit& limit) override;
  void read_without_mirrors(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                            const repo::TransferLimit& limit) override;
  // Calls `write` with a bucket or a folder, in each environment until one is allowed to write there. It uses
  // short timeouts and no retries.
  void write_to(const cache::BlobSource& source, const std::function<void(repo::ObjectStore&)>& write);

 private:
  struct Opened {
    UniqueFd authorities;
    repo::NetworkOptions options;
    std::unique_ptr<repo::SharedRepository> repository;
    std::unique_ptr<repo::SharedRepository> without_mirrors;  // null if no mirrors are configured
  };
  enum class Mirrors { kAllowed, kAvoided };
  // One environment in which to reach a source.
  struct Route {
    std::string access;  // empty for our own environment
    std::shared_ptr<const Opened> opened;
    // Whether the route has worked and not been refused since. Such a route is kept even after its
    // environment has left `accesses_`.
    bool has_worked = false;
  };

  void read_any(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                const repo::TransferLimit& limit, Mirrors mirrors);
  void read_from(const cache::BlobSource& source, const std::function<void(const Opened&)>& read,
                 const repo::TransferLimit& limit);
  std::vector<Route> routes_to_try(const cache::BlobSource& source);
  std::shared_ptr<const Opened> open(const cache::BlobSource& source, const std::string& access);
  void note_result(const cache::BlobSource& source, const std::string& access,
                   std::optional<ErrorCode> failure);

  const store::Store store_;
  // Keeps concurrent reads from reordering the routes under each other, and from each opening the same
  // repository.
  std::mutex mutex_;
  std::vector<std::string> accesses_;                       // the most recent comes last
  std::map<cache::BlobSource, std::vector<Route>> routes_;  // the next to try comes first
};

}  // namespace aenv::lazy
