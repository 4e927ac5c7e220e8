#include "image/lazy/start.h"

#include "image/lazy/control.h"
#include "storage/cache/stub.h"
#include "storage/store/catalog.h"

namespace aenv::lazy {
namespace {

void announce(const store::Store& store, const store::RecordId& id, const store::Record& record,
              StartMode mode) {
  for (const store::LayerRef& layer : record.all_layers()) {
    if (cache::is_stub(store.layer_path(layer.digest))) return begin_start(store, id, mode);
  }
}

}  // namespace

void announce_start(const store::Store& store, const store::RecordId& id, const store::Record& record,
                    bool cold) noexcept {
  try {
    // A snapshot's trace does not suit a cold boot, which reads other blocks than a restore does, and none of
    // the memory.
    announce(store, id, record, cold && record.is_snapshot() ? StartMode::kCold : StartMode::kEither);
  } catch (const std::exception&) {
    // If the layers cannot be read either, the start will report that.
  }
}

void announce_resume(const store::Store& store, const store::RecordId& source) noexcept {
  try {
    if (const auto record = store::find_record(store, source))
      announce(store, source, *record, StartMode::kResume);
  } catch (const std::exception&) {
    // The guest needs neither the record nor its trace.
  }
}

}  // namespace aenv::lazy
