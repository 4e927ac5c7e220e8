#include "image/lazy/sources.h"

#include <algorithm>

#include "base/sha256.h"
#include "storage/store/settings.h"

namespace aenv::lazy {
namespace {

// Extracts only the certificates from a PEM file, which may hold a private key as well.
std::string certificates_in(const Path& file) {
  constexpr std::string_view kBegin = "-----BEGIN CERTIFICATE-----";
  constexpr std::string_view kEnd = "-----END CERTIFICATE-----";
  const std::string text = file.empty() ? "" : read_file(file, kMiB);
  std::string certificates;
  for (size_t at = text.find(kBegin); at != std::string::npos; at = text.find(kBegin, at + 1)) {
    const size_t end = text.find(kEnd, at);
    if (end != std::string::npos) certificates += text.substr(at, end + kEnd.size() - at) + "\n";
  }
  return certificates;
}

}  // namespace

// Repositories of one bucket or registry count as one server: whoever can write to one repository of a bucket
// can write to the others, and a registry checks blobs against their digests. Each folder is a server of its
// own.
std::string server_of(repo::Location location) {
  if (location.kind != repo::Location::Kind::kFolder) location.path.clear();
  location.guard.clear();  // the guard depends on who named the server, and does not identify it
  return sha256(location.encode()).hex().substr(0, cache::kServerDigits);
}

cache::BlobSource source_of(const repo::Location& location, const repo::NetworkOptions& network) {
  return {location.encode(), certificates_in(network.ca_file)};
}

std::string describe_source(const cache::Stub& stub) try {
  return repo::Location::decode(stub.sources.front().location).to_string();
} catch (const Error&) {
  return "its source";
}

bool is_trusted_source(const repo::Location& location) {
  return location.kind == repo::Location::Kind::kRegistry && location.endpoint.starts_with("https://");
}

std::unique_ptr<repo::SharedRepository> open_without_mirrors(const repo::Location& location,
                                                             repo::NetworkOptions options) {
  options.registry_mirrors.clear();
  return repo::open_repository(location, options);
}

void Repositories::add_access(const std::string& access) {
  constexpr size_t kMaxAccesses = 256;
  const std::scoped_lock lock(mutex_);
  std::erase(accesses_, access);
  if (accesses_.size() == kMaxAccesses) accesses_.erase(accesses_.begin());
  accesses_.push_back(access);
}

std::vector<Repositories::Route> Repositories::routes_to_try(const cache::BlobSource& source) {
  const std::scoped_lock lock(mutex_);
  const std::vector<std::string> own(1);
  const std::vector<std::string>& offered = accesses_.empty() ? own : accesses_;
  std::vector<Route>& routes = routes_[source];
  std::erase_if(routes, [&](const Route& route) {
    return !route.has_worked && std::ranges::count(offered, route.access) == 0;
  });
  // A new environment is tried after those that have worked, and before the rest.
  for (const std::string& access : offered) {
    if (std::ranges::count(routes, access, &Route::access) == 0)
      routes.insert(std::ranges::find(routes, false, &Route::has_worked), {.access = access});
  }
  return routes;
}

std::shared_ptr<const Repositories::Opened> Repositories::open(const cache::BlobSource& source,
                                                               const std::string& access) {
  const std::scoped_lock lock(mutex_);
  std::vector<Route>& routes = routes_[source];
  const auto route = std::ranges::find(routes, access, &Route::access);
  if (route != routes.end() && route->opened) return route->opened;
  auto opened = std::make_shared<Opened>();
  repo::NetworkOptions& options = opened->options = repo::NetworkOptions::load(
      store::Settings::load(store_, access.empty() ? Environment() : Environment::decode(access)));
  if (!source.authorities.empty()) {
    const std::string ours = options.ca_file.empty() ? "" : read_file(options.ca_file);
    opened->authorities = make_memory_file("authorities", as_bytes(source.authorities + ours));
    options.ca_file = fd_path(opened->authorities.get());
  }
  const repo::Location location = repo::Location::decode(source.location);
  opened->repository = repo::open_repository(location, options);
  if (!options.registry_mirrors.empty()) opened->without_mirrors = open_without_mirrors(location, options);
  if (route != routes.end()) route->opened = opened;
  return opened;
}

void Repositories::note_result(const cache::BlobSource& source, const std::string& access,
                               std::optional<ErrorCode> failure) {
  const std::scoped_lock lock(mutex_);
  std::vector<Route>& routes = routes_[source];
  const auto route = std::ranges::find(routes, access, &Route::access);
  if (route == routes.end()) return;
  if (!failure || failure == ErrorCode::kFailed) route->has_worked = !failure;
  // The next attempt looks for credentials anew, so that logging in again needs no restart.
  if (failure == ErrorCode::kFailed) route->opened.reset();
  failure ? std::rotate(route, route + 1, routes.end()) : std::rotate(routes.begin(), route, route + 1);
}

void Repositories::read_from(const cache::BlobSource& source, const std::function<void(const Opened&)>& read,
                             const repo::TransferLimit& limit) {
  // If every route fails, report the failure that says most about the source. An outage of a route that has
  // worked ranks first. The source's own answer ranks above other outages, since another job's dead proxy
  // also looks like an outage.
  const auto weight = [](const Route& route, ErrorCode kind) {
    return kind == ErrorCode::kRetry ? (route.has_worked ? 3 : 1) : kind == ErrorCode::kFailed ? 0 : 2;
  };
  std::optional<Error> failure;
  int failure_weight = -1;
  std::vector<Route> routes = routes_to_try(source);
  for (size_t next = 0; next < routes.size(); ++next) {
    const Route route = routes[next];
    std::shared_ptr<const Opened> opened;
    try {
      opened = open(source, route.access);
      read(*opened);
      return note_result(source, route.access, std::nullopt);
    } catch (const Error& error) {
      // A route that cannot be opened, for example because its job's file of certificates is gone, says
      // nothing about the source.
      const ErrorCode kind = opened ? general_code_of(error.code()) : ErrorCode::kFailed;
      note_result(source, route.access, kind);
      // A login that was made for an earlier read may only have expired, so try the route once more with a
      // new login.
      if (kind == ErrorCode::kFailed && route.opened) {
        routes.push_back({.access = route.access});
        continue;
      }
      if (weight(route, kind) > failure_weight) {
        failure = error;
        failure_weight = weight(route, kind);
      }
      if (error.is_temporary() && (limit.deadline.passed() || limit.stop.stop_requested())) break;
    }
  }
  throw Error(failure.value());
}

void Repositories::write_to(const cache::BlobSource& source,
                            const std::function<void(repo::ObjectStore&)>& write) {
  constexpr Milliseconds kMaxTimeout{5000};
  const repo::Location location = repo::Location::decode(source.location);
  std::optional<Error> failure;
  for (const Route& route : routes_to_try(source)) {
    try {
      const std::shared_ptr<const Opened> opened = open(source, route.access);
      repo::NetworkOptions quick_to_fail = opened->options;
      quick_to_fail.retries = 0;
      quick_to_fail.timeout = std::min(quick_to_fail.timeout, kMaxTimeout);
      const bool is_bucket = location.kind == repo::Location::Kind::kS3;
      return write(*(is_bucket ? repo::open_bucket(location, quick_to_fail) : repo::open_folder(location)));
    } catch (Error& error) {
      error.add_context(location.to_string());
      if (error.is_temporary() && route.has_worked) throw;
      failure = error;
    }
  }
  throw Error(failure.value());
}

void Repositories::read(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                        const repo::TransferLimit& limit) {
  read_any(stub, range, sink, limit, Mirrors::kAllowed);
}

void Repositories::read_without_mirrors(const cache::Stub& stub, repo::ByteRange range,
                                        const repo::Sink& sink, const repo::TransferLimit& limit) {
  read_any(stub, range, sink, limit, Mirrors::kAvoided);
}

void Repositories::read_any(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                            const repo::TransferLimit& limit, Mirrors mirrors) {
  const repo::Sink counting = [&](ByteView bytes) {
    sink(bytes);
    auto& [offset_bytes, length_bytes] = range;
    offset_bytes += bytes.size();
    length_bytes -= bytes.size();
  };
  std::optional<Error> first_failure;
  for (const cache::BlobSource& source : stub.sources) {
    const repo::Location location = repo::Location::decode(source.location);
    try {
      return read_from(
          source,
          [&](const Opened& opened) {
            const bool avoid = mirrors == Mirrors::kAvoided && opened.without_mirrors;
            (avoid ? opened.without_mirrors : opened.repository)
                ->read_blob(stub.blob, range, counting, limit);
          },
          limit);
    } catch (Error& error) {
      // A shared folder that is not mounted is down, not empty.
      if (location.kind == repo::Location::Kind::kFolder && error.code() == ErrorCode::kNotFound &&
          list_directory(location.path).empty()) {
        error = Error(ErrorCode::kRetry, "the folder is missing or empty");
      }
      error.add_context(location.to_string());
      if (error.is_temporary()) throw;
      if (!first_failure) first_failure = error;
    }
  }
  throw Error(first_failure.value());
}

}  // namespace aenv::lazy
