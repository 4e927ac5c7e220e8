#include "storage/block/export.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/id_prefix.h"
#include "base/text.h"

namespace aenv::block {

namespace {

Use parse_use(std::string_view text) { return text == "memory" ? Use::kMemory : Use::kDisk; }

ExportState parse_state(std::string_view text) {
  if (text == "live") return ExportState::kLive;
  return text == "stopped" ? ExportState::kStopped : ExportState::kDead;
}

template <typename Enum, typename Parse>
void serialize_by_name(Codec& codec, Enum& value, Parse parse) {
  codec.as_text(
      value, [](Enum named) { return to_string(named); }, parse);
}

}  // namespace

std::string_view to_string(Transport transport) {
  if (transport == Transport::kUblk) return "ublk";
  return transport == Transport::kFuse ? "fuse" : "nbd";
}

Transport parse_transport(std::string_view text) {
  for (const Transport transport : {Transport::kUblk, Transport::kFuse, Transport::kNbd}) {
    if (to_lower(text) == to_string(transport)) return transport;
  }
  fail(ErrorCode::kUsage, "'{}' is not a transport; use ublk, fuse or nbd", text);
}

std::string_view to_string(Use use) { return use == Use::kMemory ? "memory" : "disk"; }

std::string_view to_string(ExportState state) {
  if (state == ExportState::kLive) return "live";
  return state == ExportState::kStopped ? "stopped" : "dead";
}

size_t find_export(const std::vector<const ExportInfo*>& exports, std::string_view word) {
  std::vector<std::string> candidates;
  size_t found = 0;
  for (size_t i = 0; i < exports.size(); ++i) {
    const ExportInfo& info = *exports[i];
    // A dead export's device may belong to another export by now.
    if (info.id == word || (info.location == word && info.state != ExportState::kDead)) return i;
    if (word.empty() || (info.location != word && !(may_be_id_prefix(word) && info.id.starts_with(word))))
      continue;
    candidates.push_back(info.id);
    found = i;
  }
  if (candidates.empty())
    fail(ErrorCode::kNotFound, "{}: no such export; see `aenv-ublkd ls`{}", word, id_prefix_hint(word));
  if (candidates.size() > 1) fail(ErrorCode::kUsage, "{} could mean {}", word, join(candidates, " or "));
  return found;
}

void serialize(Codec& codec, Transport& transport) { serialize_by_name(codec, transport, parse_transport); }
void serialize(Codec& codec, Use& use) { serialize_by_name(codec, use, parse_use); }
void serialize(Codec& codec, ExportState& state) { serialize_by_name(codec, state, parse_state); }

void serialize(Codec& codec, ExportRequest& request) {
  codec.required("layers", request.layers);
  codec.defaulted("upper_folder", request.upper_folder);
  codec.required("transport", request.transport);
  codec.defaulted("holder", request.holder);
  codec.required("use", request.use);
  codec.required("size_bytes", request.size_bytes);
  codec.required("private_upper", request.private_upper);
}

// Every counter is optional, so that a client of a release that adds a counter can still read the replies of
// an older daemon.
void serialize(Codec& codec, ExportCounters& counters) {
  codec.defaulted("reads", counters.reads);
  codec.defaulted("read_bytes", counters.read_bytes);
  codec.defaulted("writes", counters.writes);
  codec.defaulted("written_bytes", counters.written_bytes);
  codec.defaulted("discards", counters.discards);
  codec.defaulted("flushes", counters.flushes);
  codec.defaulted("errors", counters.errors);
  codec.defaulted("zero_copy_reads", counters.zero_copy_reads);
}

void serialize(Codec& codec, ExportInfo& info) {
  codec.required("id", info.id);
  codec.required("location", info.location);
  codec.required("nbd_socket", info.nbd_socket);
  codec.required("nbd_name", info.nbd_name);
  codec.required("transport", info.transport);
  codec.required("use", info.use);
  codec.required("writable", info.writable);
  codec.required("state", info.state);
  codec.required("failure", info.failure);
  codec.required("size_bytes", info.size_bytes);
  codec.required("layer_count", info.layer_count);
  codec.required("layers", info.layers);
  codec.required("upper_bytes", info.upper_bytes);
  codec.defaulted("upper_folder", info.upper_folder);
  codec.required("references", info.references);
  codec.required("holders", info.holders);
  codec.required("counters", info.counters);
}

}  // namespace aenv::block
