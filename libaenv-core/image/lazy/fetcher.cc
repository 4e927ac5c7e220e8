#include "image/lazy/fetcher.h"

#include <sys/eventfd.h>
#include <sys/stat.h>

#include <array>

#include "base/codec.h"
#include "base/error.h"
#include "base/process.h"
#include "base/rpc.h"
#include "base/socket.h"
#include "image/lazy/client_threads.h"
#include "image/lazy/completion.h"
#include "image/lazy/last_copy.h"
#include "image/lazy/peer_sources.h"
#include "image/lazy/resumable_download.h"
#include "image/lazy/saver.h"
#include "image/lazy/starts.h"
#include "storage/cache/fetcher_link.h"
#include "storage/store/catalog.h"
#include "storage/store/settings.h"

namespace aenv::lazy {
namespace {

using cache::FetcherOp;
using cache::FetcherRequest;

constexpr std::string_view kReader = "a reader";
constexpr Milliseconds kTick{250};
// How long an idle fetcher stays, so that the next command of a script can reuse its connections and tokens.
constexpr std::chrono::seconds kIdleFor{3};

Deadline reply_deadline() { return Deadline::after(cache::kFetcherTimeout); }

// Whether the socket's file still has a name. Checking the path would not do: a removed state directory may
// have been created again, with a fetcher of its own.
bool still_named(int file) {
  struct stat status {};
  return ::fstat(file, &status) == 0 && status.st_nlink > 0;
}

class Fetcher {
 public:
  Fetcher(const store::Store& store, Options options, Lifetime lifetime, Progress& log)
      : store_(store),
        lifetime_(lifetime),
        options_(std::move(options)),
        log_(log),
        sources_(store),
        peers_(store.root(), sources_),
        cache_(
            cache::blocks_folder(store.root()), options_.cache_size_bytes,
            [this](const std::string& name) { return secure_before_eviction(store_, sources_, name, log_); },
            options_.reserve),
        transfers_(cache_, peers_, options_.fetch_timeout, log),
        saver_(store, sources_, transfers_, options_, log),
        completion_(cache_, transfers_, options_, log,
                    [this](const Digest& layer) {
                      return !saver_.will_download(layer) && cache::is_stub(store_.layer_path(layer));
                    }),
        recorder_(store, log) {}

  ~Fetcher() {
    // Readers see that the fetcher has gone, and ask the next one. Reports that they have already sent are
    // still read.
    clients_.hang_up();
    transfers_.cancel();
    clients_.join();
    recorder_.finish_all();
  }

  void run(int listener, int socket_file, int stop_fd) {
    Deadline idle = Deadline::after(kIdleFor);
    while (!stopping_ && (lifetime_ == Lifetime::kUntilStopped || !idle.passed()) &&
           still_named(socket_file)) {
      std::array<pollfd, 3> fds{{{listener, POLLIN, 0}, {stop_fd, POLLIN, 0}, {wakeup_.get(), POLLIN, 0}}};
      poll_until(fds, Deadline::after(kTick));
      if (fds[1].revents != 0) return;
      eventfd_t ignored = 0;
      if (fds[2].revents != 0) ::eventfd_read(wakeup_.get(), &ignored);
      if (fds[0].revents != 0) clients_.accept(listener);
      if (!clients_.empty() || recorder_.recordings() > 0 || saver_.is_busy())
        idle = Deadline::after(kIdleFor);
      clients_.forget_done();
      recorder_.finish_overdue();
    }
  }

 private:
  void serve(int socket) {
    const std::optional<Document> message = receive_document(socket, kReader, reply_deadline());
    if (!message) return;
    FetcherRequest request;
    try {
      message->read(ValueRef(request), "a request");
    } catch (const Error& error) {
      reply_with_document(socket, [&]() -> Document { throw error; });
      return;
    }
    // A fetcher that was started by hand uses only the environment that it was given.
    if (lifetime_ == Lifetime::kUntilIdle) {
      for (const std::string& access : request.access) sources_.add_access(access);
    }
    if (request.op == FetcherOp::kRead) return read(socket, request);
    if (request.op == FetcherOp::kAdmit) return admit(socket, request);
    if (request.op == FetcherOp::kWatch) return watch(socket, request);
    if (request.op == FetcherOp::kStart) return start(socket, request);
    reply_with_document(socket, [&] { return answer(request); });
    if (request.op == FetcherOp::kStop) stopping_ = true;
  }

  // Handles the requests that get a single reply, with nothing after it.
  Document answer(const FetcherRequest& request) {
    if (request.op == FetcherOp::kStatus) return Document::of(status());
    if (request.op == FetcherOp::kStop) return Document::of(ProcessId::self());
    if (request.op == FetcherOp::kForget) {
      const std::shared_ptr<Blob> blob = blob_of(request);
      blob->check_range(request.offset_bytes, request.length_bytes);
      blob->entry().erase(cache::ChunkRange::covering(request.offset_bytes, request.length_bytes));
    } else if (request.op == FetcherOp::kSaved) {
      std::vector<Digest> layers;
      for (const std::string& name : request.layers)
        layers.push_back(Digest::from_hex(name).value_or(Digest()));
      saver_.wake(layers);
    } else if (request.op == FetcherOp::kFinish) {
      recorder_.finish(request.record);
    } else if (request.op == FetcherOp::kTrim) {
      if (!cache_.trim(request.size_bytes)) {
        fail(ErrorCode::kRetry, "some blocks could not be evicted; see {}",
             cache::fetcher_log(store_.root()).native());
      }
    } else {
      fail(ErrorCode::kFailed, "the running fetcher is too old for this; run `aenv-cache stop`");
    }
    return {};
  }

  // A reader may have a hard link to a stub that a later pull has since replaced, so the sources are taken
  // from the store's current stub.
  std::shared_ptr<Blob> blob_of(const FetcherRequest& request) {
    cache::Stub stub = cache::Stub::decode(request.stub, "a reader's stub");
    const std::optional<cache::Stub> current = cache::read_stub(store_.layer_path(stub.layer));
    if (current && current->cache_name() == stub.cache_name()) {
      stub.sources = current->sources;
      stub.tail = current->tail;
      stub.trusts_origin = current->trusts_origin;
    }
    return transfers_.open(stub);
  }

  // Tells the reader the longest time that it may have to wait for the next reply.
  void send_keep_alive(int socket) const {
    reply_with_document(socket, [&] { return Document::of(options_.fetch_timeout); });
  }

  void read(int socket, const FetcherRequest& request) {
    send_keep_alive(socket);
    std::vector<std::byte> bytes;
    const bool fetched = reply_with_document(socket, [&] {
      bytes.resize(std::min(request.length_bytes, cache::kMaxReadBytes));
      Transfers::ReadOptions reading{.keep = request.keep,
                                     .read_ahead = request.keep && !request.for_peer,
                                     .for_peer = request.for_peer,
                                     .on_progress = [&] { send_keep_alive(socket); }};
      if (request.timeout) reading.timeout = std::min(*request.timeout, options_.fetch_timeout);
      transfers_.read(blob_of(request), request.offset_bytes, bytes, reading);
      return Document();
    });
    if (fetched) send_all(socket, bytes, kReader, reply_deadline());
  }

  // Downloads the layer of a stub that has Trust::kNone, unless its source turns out to be trustworthy.
  void admit(int socket, const FetcherRequest& request) {
    Deadline next_keep_alive = Deadline::after({});
    const auto on_progress = [&](uint64_t /*fetched_bytes*/) {
      if (pollfd reader{socket, POLLRDHUP, 0}; poll_until({&reader, 1}, Deadline::after({})))
        throw Error(ErrorCode::kStopping, "the reader has gone");
      if (!next_keep_alive.passed()) return;
      next_keep_alive = Deadline::after(kTick);
      send_keep_alive(socket);
    };
    reply_with_document(socket, [&] {
      on_progress(0);
      const std::shared_ptr<const cache::Stub> stub = blob_of(request)->stub();
      if (!is_trusted_source(repo::Location::decode(stub->sources.front().location)) ||
          !options_.network.registry_mirrors.empty()) {
        download_resumably(store_, transfers_, *stub,
                           {.reserve = options_.reserve, .on_progress = on_progress});
      }
      return Document();
    });
  }

  void watch(int socket, const FetcherRequest& request) {
    const std::shared_ptr<Blob> blob = blob_of(request);
    const Digest layer = blob->stub()->layer;
    fetch_index_ahead(transfers_, blob);
    const std::shared_ptr<void> completing = completion_.add(blob);
    recorder_.add_reader(layer, socket);
    const ScopeExit leave([&] { recorder_.remove_reader(socket); });
    std::array<std::byte, cache::kReportBytes> report{};
    while (read_up_to(socket, report, kReader) == report.size()) {
      recorder_.note(layer, {load_le<uint64_t>(&report[0]), load_le<uint64_t>(&report[8])});
    }
  }

  void start(int socket, const FetcherRequest& request) {
    const store::RecordId& id = request.record;
    const StartMode mode = request.mode;
    std::vector<std::shared_ptr<Blob>> blobs;
    std::optional<std::string> trace;
    const auto prefetch = [&] {
      return replay(transfers_, blobs, trace ? decode_trace(*trace) : Trace(), cache_.limit_bytes() / 2);
    };
    const bool begun = reply_with_document(socket, [&] {
      blobs = open_layers(id);
      if (mode != StartMode::kRecord && mode != StartMode::kCold) trace = read_trace_file(store_, id);
      if (mode == StartMode::kWarm) {
        if (!prefetch()) {
          fail(ErrorCode::kRetry, "some blocks could not be fetched; see {}",
               cache::fetcher_log(store_.root()).native());
        }
      } else if (mode == StartMode::kRecord) {
        recorder_.finish(id);
        recorder_.begin(id, blobs, Deadline::after(kMaxRecordingTime));
      } else if (mode == StartMode::kEither && !trace && options_.trace_duration > Milliseconds(0)) {
        recorder_.begin(id, blobs, Deadline::after(options_.trace_duration));
      }
      return Document();
    });
    if (begun && mode != StartMode::kWarm && trace) prefetch();
  }

  std::vector<std::shared_ptr<Blob>> open_layers(const store::RecordId& id) {
    const std::optional<store::Record> record = store::find_record(store_, id);
    if (!record) fail(ErrorCode::kNotFound, "no image or snapshot {}", id.short_hex());
    std::vector<std::shared_ptr<Blob>> blobs;
    for (const store::LayerRef& layer : record->all_layers()) {
      const std::optional<cache::Stub> stub = cache::read_stub(store_.layer_path(layer.digest));
      blobs.push_back(stub ? transfers_.open(*stub) : nullptr);
      if (stub) fetch_index_ahead(transfers_, blobs.back());
    }
    return blobs;
  }

  [[nodiscard]] FetcherStatus status() const {
    const Transfers::Counters counters = transfers_.counters();
    return {.pid = ::getpid(),
            .on_demand = lifetime_ == Lifetime::kUntilIdle,
            .limit_bytes = cache_.limit_bytes(),
            .requests = counters.requests,
            .fetched_bytes = counters.fetched_bytes,
            .peer_bytes = peers_.peer_bytes(),
            .origin_bytes = peers_.origin_bytes(),
            .misses = counters.misses,
            .waiting = std::chrono::duration_cast<Milliseconds>(counters.waiting),
            .waiting_reads = counters.waiting_reads,
            .recordings = recorder_.recordings()};
  }

  static constexpr std::chrono::hours kMaxRecordingTime{1};

  const store::Store store_;
  const Lifetime lifetime_;
  const Options options_;
  Progress& log_;
  Repositories sources_;
  PeerSources peers_;
  BlockCache cache_;
  Transfers transfers_;
  Saver saver_;
  Completion completion_;
  Recorder recorder_;
  const UniqueFd wakeup_ = checked_fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "making an eventfd");
  std::atomic<bool> stopping_ = false;
  ClientThreads clients_{[this](int socket) { serve(socket); }, [this] { ::eventfd_write(wakeup_.get(), 1); },
                         log_};
};

void refuse_waiting_clients(int listener, const Error& reason) {
  const Deadline deadline = Deadline::after(kTick);
  while (wait_readable(listener, deadline) && !deadline.passed()) {
    const UniqueFd client = accept_client(listener);
    const auto message = client ? receive_document(client.get(), kReader, reply_deadline()) : std::nullopt;
    if (!message) continue;
    reply_with_document(client.get(), [&] {
      if (message->as<FetcherRequest>("a request").op != FetcherOp::kStop) throw reason;
      return Document::of(ProcessId::self());
    });
  }
}

}  // namespace

void run_fetcher(const store::Store& store, UniqueFd listener, int stop_fd, Lifetime lifetime,
                 Progress& log) {
  const UniqueFd socket_file = open_file(cache::fetcher_socket(store.root()), O_PATH);
  std::optional<Fetcher> fetcher;
  const ScopeExit withdraw([&] {
    if (still_named(socket_file.get())) remove_tree(cache::fetcher_socket(store.root()));
    listener.reset();
  });
  try {
    fetcher.emplace(store, Options::load(store::Settings::load(store)), lifetime, log);
  } catch (const Error& error) {
    refuse_waiting_clients(listener.get(), error);
    throw;
  }
  fetcher->run(listener.get(), socket_file.get(), stop_fd);
}

}  // namespace aenv::lazy
