#include "cluster/etcd.h"

#include <thread>

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "cluster/etcd_endpoint.h"
#include "net/hosts.h"
#include "net/tcp.h"

namespace aenv::cluster {
namespace {

// With etcd's default timing, an election takes a second or two.
constexpr std::chrono::seconds kMaxOutage{8};
constexpr Milliseconds kFirstRetryDelay{25};
constexpr Milliseconds kMaxRetryDelay{400};
constexpr std::chrono::seconds kWatchProbeInterval{3};
// etcd reports progress on a quiet watch every ten minutes, but skips the first report after an event.
constexpr std::chrono::minutes kMaxWatchSilence{25};
constexpr size_t kPagePairs = 5000;

// etcd writes 64-bit numbers as strings, and leaves out zeros.
int64_t number_in(const Json& object, const char* key) { return std::stoll(object.value(key, "0")); }

std::string bytes_in(const Json& object, const char* key) {
  return from_base64(object.value(key, "")).value_or("");
}

template <typename Number>
std::string text_of(Number number) {
  return std::to_string(static_cast<int64_t>(number));
}

Json list_in(Json& object, const char* key) {
  return object.contains(key) ? std::move(object[key]) : Json::array();
}

}  // namespace

Etcd::Etcd(EtcdOptions options) : options_(std::move(options)), root_("/aenv/" + options_.cluster + "/") {
  for (const http::Url& url : options_.endpoints)
    endpoints_.push_back(std::make_unique<EtcdEndpoint>(url, options_, root_ + "secret"));
}

Etcd::~Etcd() = default;

void Etcd::check_protected() {
  for (const auto& endpoint : endpoints_) {
    try {
      endpoint->check_protected();
    } catch (const Error& error) {
      // Any other failure is ignored here, and the endpoint is checked again when it is next used.
      if (error.code() == ErrorCode::kEtcdUnprotected) throw;
    }
  }
}

Deadline Etcd::retry_deadline(Clock::time_point call_began) {
  if (std::ranges::none_of(endpoints_, &EtcdEndpoint::has_answered)) return Deadline::after({});
  const std::lock_guard lock(outage_mutex_);
  if (!outage_began_) outage_began_ = call_began;
  // Another thread's successful call resets `outage_began_`. Taking the earlier of the two times keeps a call
  // that always fails from retrying for ever.
  return Deadline::after(std::min(*outage_began_, call_began) + kMaxOutage - Clock::now());
}

Json Etcd::call(const std::string& path, const Json& body) {
  const Clock::time_point began = Clock::now();
  for (Milliseconds delay = kFirstRetryDelay;; delay = std::min(2 * delay, kMaxRetryDelay)) {
    const size_t first = current_;
    std::vector<std::string> failures;
    size_t refusals = 0;
    while (failures.size() < endpoints_.size()) {
      const size_t position = (first + failures.size()) % endpoints_.size();
      try {
        Json answer = endpoints_[position]->call(path, body);
        current_ = position;
        const std::lock_guard lock(outage_mutex_);
        outage_began_.reset();
        return answer;
      } catch (const Error& error) {
        if (error.code() == ErrorCode::kEtcdRefused || error.code() == ErrorCode::kEtcdUnprotected)
          ++refusals;
        failures.emplace_back(error.what());
        current_ = (position + 1) % endpoints_.size();
      }
    }
    if (refusals == failures.size()) throw Error(ErrorCode::kEtcdRefused, failures.front());
    if (retry_deadline(began).passed()) throw Error(ErrorCode::kEtcdAway, join(failures, ", and "));
    std::this_thread::sleep_for(delay);
  }
}

Json Etcd::range_of(const std::string& prefix) const {
  std::string end = root_ + prefix;
  ++end.back();
  return {{"key", to_base64(root_ + prefix)}, {"range_end", to_base64(end)}};
}

KeyValue Etcd::decode(const Json& pair) const {
  return {bytes_in(pair, "key").substr(root_.size()), bytes_in(pair, "value"),
          Revision{number_in(pair, "mod_revision")}, LeaseId{number_in(pair, "lease")}};
}

std::optional<KeyValue> Etcd::get(const std::string& key) {
  Json answer = call("kv/range", {{"key", to_base64(root_ + key)}});
  const Json pairs = list_in(answer, "kvs");
  return pairs.empty() ? std::nullopt : std::optional(decode(pairs[0]));
}

KeyRange Etcd::list(const std::string& prefix, size_t max) {
  KeyRange listing;
  for (Json request = range_of(prefix);;) {
    request["limit"] = std::min(kPagePairs, max - listing.pairs.size());
    Json answer = call("kv/range", request);
    if (listing.pairs.empty()) listing.revision = Revision{number_in(answer.at("header"), "revision")};
    for (const Json& pair : list_in(answer, "kvs")) listing.pairs.push_back(decode(pair));
    if (!answer.value("more", false) || listing.pairs.size() >= max) return listing;
    request["key"] = to_base64(root_ + listing.pairs.back().key + '\0');
    request["revision"] = text_of(listing.revision);
  }
}

bool Etcd::commit(const Transaction& transaction) {
  Json conditions = Json::array();
  for (const KeyValue& pair : transaction.conditions) {
    conditions.push_back(
        {{"key", to_base64(root_ + pair.key)}, {"target", "MOD"}, {"mod_revision", text_of(pair.modified)}});
  }
  Json changes = Json::array();
  for (const KeyValue& pair : transaction.puts) {
    changes.emplace_back()["request_put"] = {{"key", to_base64(root_ + pair.key)},
                                             {"value", to_base64(pair.value)},
                                             {"lease", text_of(pair.lease)}};
  }
  for (const std::string& key : transaction.removals)
    changes.emplace_back()["request_delete_range"]["key"] = to_base64(root_ + key);
  return call("kv/txn", {{"compare", conditions}, {"success", changes}}).value("succeeded", false);
}

std::string Etcd::settle(const std::string& key, const std::string& fresh) {
  for (;;) {
    if (const auto pair = get(key)) return pair->value;
    commit(Transaction().expect(key, {}).put(key, fresh));
  }
}

LeaseId Etcd::grant(std::chrono::seconds ttl) {
  return LeaseId{number_in(call("lease/grant", {{"TTL", ttl.count()}}), "ID")};
}

bool Etcd::renew(LeaseId lease) {
  return number_in(call("lease/keepalive", {{"ID", text_of(lease)}}).at("result"), "TTL") > 0;
}

void Etcd::revoke(LeaseId lease) { call("lease/revoke", {{"ID", text_of(lease)}}); }

std::optional<double> Etcd::share_of_quota_used() {
  EtcdEndpoint& endpoint = *endpoints_[current_];
  const auto used_bytes = endpoint.gauge("etcd_mvcc_db_total_size_in_use_in_bytes");
  const auto quota_bytes = endpoint.gauge("etcd_server_quota_backend_bytes");
  if (!used_bytes || !quota_bytes || *quota_bytes <= 0) return std::nullopt;
  return *used_bytes / *quota_bytes;
}

Revision Etcd::current_revision() {
  return Revision{number_in(call("kv/range", {{"key", to_base64(root_)}}).at("header"), "revision")};
}

void Etcd::compact(Revision revision) { call("kv/compaction", {{"revision", text_of(revision)}}); }

void Etcd::watch(const std::string& prefix, Revision after, const std::stop_token& stop,
                 const std::function<void(const KeyValue&)>& report) {
  Json body;
  body["create_request"] = range_of(prefix);
  body["create_request"]["start_revision"] = text_of(static_cast<int64_t>(after) + 1);
  body["create_request"]["progress_notify"] = true;
  EtcdEndpoint& endpoint = *endpoints_[current_];
  const auto answer = endpoint.open_stream("watch", body);
  // An etcd member that hangs keeps its connections open, so a silent watch does not prove that nothing has
  // changed. We therefore probe the member with a read while the watch is silent.
  Deadline next_probe = Deadline::after(kWatchProbeInterval);
  answer.connection->stream->check_while_waiting([&] {
    if (!next_probe.passed()) return;
    endpoint.call("kv/range", {{"key", to_base64(root_)}});
    next_probe = Deadline::after(kWatchProbeInterval);
  });
  const std::stop_callback hang_up(stop, [&] { ::shutdown(answer.connection->socket.get(), SHUT_RDWR); });

  // etcd sends one line of JSON for each batch of events.
  for (std::string text;;) {
    const std::string_view piece = answer.connection->reader.read_body(Deadline::after(kMaxWatchSilence));
    next_probe = Deadline::after(kWatchProbeInterval);
    if (piece.empty()) throw Error(ErrorCode::kEtcdAway, "etcd has ended a watch");
    text += piece;
    if (piece.find('\n') == std::string_view::npos) continue;
    const std::vector<std::string_view> lines = split(text, '\n');
    for (const std::string_view line : std::span(lines).first(lines.size() - 1)) {
      Json batch = parse_json(line, "etcd's watch");
      if (!batch.contains("result") || batch["result"].value("canceled", false))
        throw Error(ErrorCode::kEtcdAway, fmt::format("etcd has ended a watch: {}", line));
      for (const Json& event : list_in(batch["result"], "events")) {
        KeyValue pair = decode(event.at("kv"));
        if (event.value("type", "") == "DELETE") pair.modified = {};
        report(pair);
      }
    }
    text = std::string(lines.back());
  }
}

// Connecting a datagram socket sends nothing, so this works while etcd is unreachable.
std::string Etcd::local_address() {
  const net::Endpoint etcd =
      net::look_up(endpoints_[current_]->url().host, endpoints_[current_]->url().port).front();
  const UniqueFd socket =
      checked_fd(::socket(etcd.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0), "making a socket");
  sockaddr_storage address{};
  const socklen_t length = etcd.store(address);
  if (::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), length) != 0)
    fail_errno("finding the way to etcd");
  return net::local_endpoint(socket.get()).address.text();
}

}  // namespace aenv::cluster
