#include "vm/supervisor/start_guard.h"

#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "image/lazy/options.h"
#include "storage/block/client.h"
#include "storage/cache/chunk_file.h"
#include "storage/cache/fetcher_link.h"
#include "storage/cache/outage.h"
#include "storage/cache/stub.h"
#include "storage/store/catalog.h"
#include "storage/store/settings.h"
#include "vm/model/outage.h"

namespace aenv::vm {
namespace {

constexpr size_t kParallelLayers = 16;

// The last chunk is chosen because opening the layer needs the end of its blob anyway.
void fetch_last_missing_chunk(const store::Store& store, const cache::Stub& stub) {
  const cache::ChunkFile file = cache::open_cached(store.root(), stub);
  const std::vector<bool> present = file.listed({0, file.chunk_count()});
  const auto end = static_cast<uint64_t>(present.rend() - std::find(present.rbegin(), present.rend(), false));
  if (end == 0) return;
  std::array<std::byte, 1> byte{};
  cache::read_from_fetcher(store.root(), stub.encode(), (end - 1) * cache::kChunkBytes, byte,
                           cache::Purpose::kRead);
}

}  // namespace

void check_sources_for_resume(const store::Store& store, const VmRecord& record) {
  std::vector<cache::Stub> stubs;
  for (const Path& path : store::layer_paths(store, published_of(record.checkpoint.all_layers()))) {
    if (auto stub = cache::read_stub(path)) stubs.push_back(std::move(*stub));
  }
  for_each_in_parallel(stubs.size(), kParallelLayers, [&](size_t index, const std::stop_token&) {
    const cache::Stub& stub = stubs[index];
    try {
      fetch_last_missing_chunk(store, stub);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kUsage) throw;
      // Neither case stops the resume: a source that returned a damaged block is at least reachable, and a
      // layer that has been downloaded meanwhile needs no source.
      if (error.code() == ErrorCode::kDamaged || !cache::is_stub(store.layer_path(stub.layer))) return;
      fail(ErrorCode::kRetry,
           "it needs remote layer {}: {}; it stays paused, and `aenv-fork {}` tries a copy with what is "
           "cached",
           stub.layer.short_hex(), error.what(), record.label());
    }
  });
}

void guard_start(const store::Store& store, const VmRecord& record, const std::function<void()>& start) {
  const store::LayerList layers = published_of(record.checkpoint.all_layers());
  if (std::ranges::none_of(store::layer_paths(store, layers), cache::is_stub)) return start();

  // These need no lock: only the watch's thread uses them until it has ended.
  std::string awaited;
  bool withdrawn = false;
  Deadline give_up = Deadline::never();
  const auto on_poll = [&](const std::string& source) {
    if (source.empty()) {
      give_up = Deadline::never();
      return;
    }
    if (withdrawn) return;
    awaited = source;
    try {
      if (give_up == Deadline::never())
        give_up = Deadline::after(lazy::Options::load(store::Settings::load(store)).fetch_timeout -
                                  cache::kOutageAfter);
      withdrawn = give_up.passed();
      if (withdrawn) block::Client(store).release(ProcessId::self());
    } catch (const Error&) {
      // The start has a time limit of its own.
    }
  };
  try {
    const OutageWatch watch(store, record.id, on_poll);
    start();
  } catch (const Error&) {
    if (awaited.empty()) throw;
    withdrawn = true;
  }
  if (withdrawn)
    fail(ErrorCode::kRetry, "the guest cannot run without {}; try again when that is back", awaited);
}

}  // namespace aenv::vm
