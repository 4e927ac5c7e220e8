#include "storage/block/export.h"

#include "base/id_prefix.h"
#include "base/json.h"
#include "base/text.h"
#include "storage/block/wire.h"

namespace aenv::block {

// A daemon may be older than its client.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ExportCounters, reads, read_bytes, writes, written_bytes,
                                                discards, flushes, errors, zero_copy_reads)

namespace {

Use parse_use(const Json& json) { return json == "memory" ? Use::kMemory : Use::kDisk; }

ExportState parse_state(const Json& json) {
  if (json == "live") return ExportState::kLive;
  return json == "stopped" ? ExportState::kStopped : ExportState::kDead;
}

Json encode_optional_path(const std::optional<Path>& path) { return path ? encode_path(*path) : Json(); }

std::optional<Path> decode_optional_path(const Json& json) {
  if (json.is_null()) return std::nullopt;
  return decode_path(json);
}

}  // namespace

Json encode_path(const Path& path) { return encode_bytes(std::filesystem::absolute(path).native()); }
Path decode_path(const Json& json) { return decode_bytes(json.get<std::string>()); }

Json encode_paths(const std::vector<Path>& paths) {
  Json list = Json::array();
  for (const Path& path : paths) list.push_back(encode_path(path));
  return list;
}

std::vector<Path> decode_paths(const Json& json) {
  std::vector<Path> paths;
  for (const Json& path : json) paths.push_back(decode_path(path));
  return paths;
}

// One flat list, since there may be a million.
Json encode_ranges(const std::vector<layer::ByteRange>& ranges) {
  Json list = Json::array();
  for (const layer::ByteRange& range : ranges) {
    list.push_back(range.offset_bytes);
    list.push_back(range.length_bytes);
  }
  return list;
}

std::vector<layer::ByteRange> decode_ranges(const Json& json) {
  std::vector<layer::ByteRange> ranges;
  for (size_t i = 0; i < json.size(); i += 2)
    ranges.push_back({json.at(i).get<uint64_t>(), json.at(i + 1).get<uint64_t>()});
  return ranges;
}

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
    // A dead export's device may belong to another by now.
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

void to_json(Json& json, const ExportRequest& request) {
  json = {{"layers", encode_paths(request.layers)},
          {"upper_folder", encode_optional_path(request.upper_folder)},
          {"transport", to_string(request.transport)},
          {"holder", request.holder ? Json(request.holder->to_string()) : Json()},
          {"use", to_string(request.use)},
          {"size_bytes", request.size_bytes},
          {"private_upper", request.private_upper}};
}

void from_json(const Json& json, ExportRequest& request) {
  request.layers = decode_paths(json.at("layers"));
  request.upper_folder = decode_optional_path(json.at("upper_folder"));
  request.transport = parse_transport(json.at("transport").get<std::string>());
  if (const auto holder = optional_field<std::string>(json, "holder"))
    request.holder = ProcessId::parse(*holder);
  request.use = parse_use(json.at("use"));
  json.at("size_bytes").get_to(request.size_bytes);
  json.at("private_upper").get_to(request.private_upper);
}

void to_json(Json& json, const ExportInfo& info) {
  json = {{"id", info.id},
          {"location", info.location},
          {"nbd_socket", info.nbd_socket.native()},
          {"nbd_name", info.nbd_name},
          {"transport", to_string(info.transport)},
          {"use", to_string(info.use)},
          {"writable", info.writable},
          {"state", to_string(info.state)},
          {"failure", info.failure},
          {"size_bytes", info.size_bytes},
          {"layer_count", info.layer_count},
          {"layers", encode_paths(info.layers)},
          {"upper_bytes", info.upper_bytes},
          {"upper_folder", encode_optional_path(info.upper_folder)},
          {"references", info.references},
          {"holders", info.holders},
          {"counters", info.counters}};
}

void from_json(const Json& json, ExportInfo& info) {
  json.at("id").get_to(info.id);
  json.at("location").get_to(info.location);
  info.nbd_socket = json.at("nbd_socket").get<std::string>();
  json.at("nbd_name").get_to(info.nbd_name);
  info.transport = parse_transport(json.at("transport").get<std::string>());
  info.use = parse_use(json.at("use"));
  json.at("writable").get_to(info.writable);
  info.state = parse_state(json.at("state"));
  json.at("failure").get_to(info.failure);
  json.at("size_bytes").get_to(info.size_bytes);
  json.at("layer_count").get_to(info.layer_count);
  info.layers = decode_paths(json.at("layers"));
  json.at("upper_bytes").get_to(info.upper_bytes);
  info.upper_folder = decode_optional_path(json.at("upper_folder"));
  json.at("references").get_to(info.references);
  json.at("holders").get_to(info.holders);
  json.at("counters").get_to(info.counters);
}

}  // namespace aenv::block
