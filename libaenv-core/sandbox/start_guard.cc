#include "sandbox/start_guard.h"

#include <algorithm>

#include "block/client.h"
#include "cache/outage.h"
#include "cache/stub.h"
#include "lazy/options.h"
#include "sandbox/outage.h"
#include "store/catalog.h"
#include "store/settings.h"

namespace aenv::sandbox {

void guard_start(const store::Store& store, const VmRecord& record, const std::function<void()>& start) {
  const store::LayerList layers = published_of(record.checkpoint.all_layers());
  if (std::ranges::none_of(store::layer_paths(store, layers), cache::is_stub)) return start();

  // The watch's thread has these to itself until it has ended.
  std::string awaited;
  bool withdrawn = false;
  Deadline give_up = Deadline::never();
  const auto look = [&](const std::string& source) {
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
    const OutageWatch watch(store, record.id, look);
    start();
  } catch (const Error&) {
    if (awaited.empty()) throw;
    withdrawn = true;
  }
  if (withdrawn)
    fail(ErrorKind::kRetry, "the guest cannot run without {}; try again when that is back", awaited);
}

}  // namespace aenv::sandbox
