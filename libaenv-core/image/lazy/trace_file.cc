// Where a record's trace is kept.

#include "base/error.h"
#include "image/lazy/control.h"
#include "image/lazy/trace.h"
#include "storage/store/catalog.h"

namespace aenv::lazy {

Path trace_path(const store::Store& store, const store::RecordId& id) {
  return store.derived_from(id) / "trace";
}

std::optional<std::string> read_trace_file(const store::Store& store, const store::RecordId& id) {
  try {
    std::optional<std::string> bytes = read_file_if_exists(trace_path(store, id), kMaxTraceBytes);
    if (bytes) decode_trace(*bytes);
    return bytes;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDamaged) throw;
    return std::nullopt;
  }
}

std::optional<std::string> load_trace(const store::Store& store, const store::RecordId& id) {
  finish_recording(store, id);
  return read_trace_file(store, id);
}

void save_trace(const store::Store& store, const store::RecordId& id, std::string_view bytes) {
  decode_trace(bytes);
  if (!store::find_record_file(store, id)) return;
  make_directories(store.derived_from(id));
  write_file_atomically(trace_path(store, id), bytes, Durability::kCrash);
}

}  // namespace aenv::lazy
