#include "lazy/sources.h"

#include <algorithm>

#include "base/sha256.h"
#include "store/settings.h"

namespace aenv::lazy {
namespace {

// Only the certificates, since such a file may hold a private key as well.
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

// Whoever can write to one repository of a bucket can write to the others, and a registry checks blobs
// against their digests. Folders have nothing in common.
std::string server_of(remote::Location location) {
  if (location.kind != remote::Location::Kind::kFolder) location.path.clear();
  return sha256(location.encode()).hex().substr(0, cache::kServerDigits);
}

cache::BlobSource source_of(const remote::Location& location, const remote::NetworkOptions& network) {
  return {location.encode(), certificates_in(network.ca_file)};
}

void Repositories::offer(const std::string& access) {
  const std::scoped_lock lock(mutex_);
  offers_.add(access);
}

std::vector<std::string> Repositories::access_to_try(const cache::BlobSource& source) {
  const std::scoped_lock lock(mutex_);
  const std::vector<std::string> offered =
      offers_.items().empty() ? std::vector<std::string>(1) : offers_.items();
  std::vector<Route>& routes = routes_[source];
  std::erase_if(routes, [&](const Route& route) {
    return !route.works && std::ranges::count(offered, route.access) == 0;
  });
  // A new offer goes before all but what works.
  for (const std::string& access : offered) {
    if (std::ranges::count(routes, access, &Route::access) == 0)
      routes.insert(std::ranges::find(routes, false, &Route::works), {.access = access});
  }
  std::vector<std::string> order;
  for (const Route& route : routes) order.push_back(route.access);
  return order;
}

std::shared_ptr<const Repositories::Opened> Repositories::open(const cache::BlobSource& source,
                                                               const std::string& access) {
  const std::scoped_lock lock(mutex_);
  std::vector<Route>& routes = routes_[source];
  const auto route = std::ranges::find(routes, access, &Route::access);
  if (route != routes.end() && route->opened) return route->opened;
  auto opened = std::make_shared<Opened>();
  remote::NetworkOptions options = remote::NetworkOptions::load(
      store::Settings::load(store_, access.empty() ? Environment() : Environment::decode(access)));
  if (!source.authorities.empty()) {
    const std::string ours = options.ca_file.empty() ? "" : read_file(options.ca_file);
    opened->authorities = make_memory_file("authorities", as_bytes(source.authorities + ours));
    options.ca_file = fd_path(opened->authorities.get());
  }
  opened->repository = remote::open_repository(remote::Location::decode(source.location), options);
  if (route != routes.end()) route->opened = opened;
  return opened;
}

void Repositories::note_result(const cache::BlobSource& source, const std::string& access,
                               std::optional<ErrorKind> failure) {
  const std::scoped_lock lock(mutex_);
  std::vector<Route>& routes = routes_[source];
  const auto route = std::ranges::find(routes, access, &Route::access);
  if (route == routes.end()) return;
  route->works = !failure;
  // The next attempt looks for credentials anew, so that logging in again needs no restart.
  if (failure == ErrorKind::kFailed) route->opened.reset();
  failure ? std::rotate(route, route + 1, routes.end()) : std::rotate(routes.begin(), route, route + 1);
}

void Repositories::read_from(const cache::BlobSource& source,
                             const std::function<void(remote::SharedRepository&)>& read,
                             const remote::Patience& patience) {
  std::optional<Error> failure;
  for (const std::string& access : access_to_try(source)) {
    try {
      read(*open(source, access)->repository);
      return note_result(source, access, std::nullopt);
    } catch (const Error& error) {
      note_result(source, access, error.kind());
      // While any of them may work later, the read is worth trying again.
      if (!failure || error.kind() == ErrorKind::kRetry) failure = error;
      if (error.kind() == ErrorKind::kRetry && (patience.deadline.passed() || patience.stop.stop_requested()))
        break;
    }
  }
  throw Error(failure.value());
}

void Repositories::read(const cache::Stub& stub, remote::ByteRange range, const remote::Sink& sink,
                        const remote::Patience& patience) {
  const remote::Sink counting = [&](ByteView bytes) {
    sink(bytes);
    auto& [offset_bytes, length_bytes] = range;
    offset_bytes += bytes.size();
    length_bytes -= bytes.size();
  };
  std::optional<Error> first_failure;
  for (const cache::BlobSource& source : stub.sources) {
    const remote::Location location = remote::Location::decode(source.location);
    try {
      return read_from(
          source,
          [&](remote::SharedRepository& repository) {
            repository.read_blob(stub.blob, range, counting, patience);
          },
          patience);
    } catch (Error& error) {
      // A shared folder that is not mounted is down, not empty.
      if (location.kind == remote::Location::Kind::kFolder && error.kind() == ErrorKind::kNotFound &&
          list_directory(location.path).empty()) {
        error = Error(ErrorKind::kRetry, "the folder is missing or empty");
      }
      error.add_context(location.to_string());
      if (error.kind() == ErrorKind::kRetry) throw;
      if (!first_failure) first_failure = error;
    }
  }
  throw Error(first_failure.value());
}

}  // namespace aenv::lazy
