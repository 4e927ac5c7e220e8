#pragma once

#include <map>
#include <mutex>

#include "base/error.h"
#include "image/repo/object_store.h"
#include "image/repo/repository.h"
#include "storage/cache/stub.h"
#include "storage/store/store.h"

namespace aenv::lazy {

// Where a blob's bytes come from. Any thread may call.
class BlobSources {
 public:
  virtual ~BlobSources() = default;

  // As Repository::read_blob, from the first of the stub's sources that will give it.
  virtual void read(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                    const repo::Patience& patience) = 0;
  // The same, and never from a registry's mirror.
  virtual void read_without_mirrors(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                                    const repo::Patience& patience) {
    read(stub, range, sink, patience);
  }
  // The same as `read`, but never from a peer, and not checked against the blob's sums.
  virtual void read_from_origin(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                                const repo::Patience& patience) {
    read(stub, range, sink, patience);
  }
  // Whether each stripe of the blob comes from another place, so that a read should keep within one.
  [[nodiscard]] virtual bool is_striped(const cache::Stub& /*stub*/) const { return false; }
};

// What a stub says of a repository.
std::string server_of(repo::Location location);
cache::BlobSource source_of(const repo::Location& location, const repo::NetworkOptions& network);
// The newest source, for messages.
std::string describe_source(const cache::Stub& stub);

// Whether a blob without sums may be read lazily from there. A registry refuses a blob that does not match
// its digest, and TLS shows who is speaking. Whoever can write to a bucket or a folder can change a blob, and
// whoever is on the way, or gets to a loopback port first, can answer plain HTTP.
bool vouches_for_blobs(const repo::Location& location);
// The same repository, reached without mirrors.
std::unique_ptr<repo::SharedRepository> open_without_mirrors(const repo::Location& location,
                                                             repo::NetworkOptions options);

// The repositories that stubs name. Each is opened once for an environment, so that all layers share its
// connections and tokens.
//
// A source is reached with the environment that last worked for it, and when that fails, with each other one
// that callers have offered. So one job's login or proxy, or its lack of one, never fails another's reads.
class Repositories final : public BlobSources {
 public:
  explicit Repositories(store::Store store) : store_(std::move(store)) {}

  // Takes an encoded environment. Until one is offered, this process's own is used.
  void offer(const std::string& access);
  void read(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
            const repo::Patience& patience) override;
  void read_without_mirrors(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                            const repo::Patience& patience) override;
  // Calls `write` with a bucket or a folder, in each environment until one may write there. It waits little.
  void write_to(const cache::BlobSource& source, const std::function<void(repo::ObjectStore&)>& write);

 private:
  struct Opened {
    UniqueFd authorities;
    repo::NetworkOptions options;
    std::unique_ptr<repo::SharedRepository> repository;
    std::unique_ptr<repo::SharedRepository> without_mirrors;  // null if there are none anyway
  };
  enum class Mirrors { kAllowed, kAvoided };
  // One environment's way to a source.
  struct Route {
    std::string access;  // empty for our own environment
    std::shared_ptr<const Opened> opened;
    bool has_worked = false;  // and has not been refused since. Such a route outlasts its offer.
  };

  void read_any(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                const repo::Patience& patience, Mirrors mirrors);
  void read_from(const cache::BlobSource& source, const std::function<void(const Opened&)>& read,
                 const repo::Patience& patience);
  std::vector<Route> routes_to_try(const cache::BlobSource& source);
  std::shared_ptr<const Opened> open(const cache::BlobSource& source, const std::string& access);
  void note_result(const cache::BlobSource& source, const std::string& access,
                   std::optional<ErrorCode> failure);

  const store::Store store_;
  std::mutex mutex_;
  std::vector<std::string> offers_;                         // the most recent comes last
  std::map<cache::BlobSource, std::vector<Route>> routes_;  // the next to try comes first
};

}  // namespace aenv::lazy
