#include "storage/block/record.h"

#include "base/json.h"

namespace aenv::block {
namespace {

constexpr uint64_t kFormatVersion = 1;
constexpr const char* kRecordName = "export.json";

ExportRecord read_record(const Path& file) {
  const Json json = parse_json(read_file(file), file.native());
  return decoding(file.native(), [&] {
    if (json.at("format").get<uint64_t>() != kFormatVersion) {
      fail(ErrorCode::kFailed, "was written by a newer version; upgrade aenv");
    }
    ExportRecord record{.info = json.at("info"),
                        .plain_references = json.at("plain_references"),
                        .private_upper = json.at("private_upper"),
                        .origin = json.at("origin"),
                        .reserve = decode_reserve(json)};
    for (const Json& holder : json.at("holders")) {
      record.holders.push_back(ProcessId::parse(holder.get<std::string>()));
    }
    return record;
  });
}

}  // namespace

DiskReserve decode_reserve(const Json& json) {
  const auto text = optional_field<std::string>(json, "disk_reserve");
  return text ? DiskReserve::parse(*text) : DiskReserve();
}

bool ExportRecord::held_by(const ProcessId& process) const {
  return std::find(holders.begin(), holders.end(), process) != holders.end();
}

ExportInfo ExportRecord::described() const {
  ExportInfo result = info;
  result.references = plain_references + holders.size();
  result.holders.clear();
  for (const ProcessId& holder : holders) result.holders.push_back(holder.pid);
  return result;
}

std::vector<Path> ExportRecord::layer_links(const DaemonFiles& files) const {
  std::vector<Path> links;
  for (uint64_t i = 0; i < info.layer_count; ++i) links.push_back(folder(files) / fmt::format("layer-{}", i));
  return links;
}

void ExportRecord::save(const DaemonFiles& files) const {
  Json json{{"format", kFormatVersion},       {"info", info},     {"plain_references", plain_references},
            {"private_upper", private_upper}, {"origin", origin}, {"holders", Json::array()}};
  json["disk_reserve"] = reserve.to_string();
  if (private_upper) json["info"]["upper_folder"] = nullptr;
  for (const ProcessId& holder : holders) json["holders"].push_back(holder.to_string());
  write_file_atomically(folder(files) / kRecordName, dump_json(json) + "\n",
                        private_upper ? Durability::kPowerCut : Durability::kCrash);
  if (!private_upper) return;
  for (const Path& above : {files.exports(), files.folder, files.folder.parent_path()}) sync_path(above);
}

void ExportRecord::hide(const DaemonFiles& files) const {
  // It fails if the folder is hidden already, or gone; and overlayfs renames no folder of a lower layer.
  if (::rename(folder(files).c_str(), (files.exports() / ("." + info.id)).c_str()) != 0 && errno == EXDEV)
    ::unlink((folder(files) / kRecordName).c_str());
}

void ExportRecord::erase(const DaemonFiles& files) const {
  hide(files);
  remove_tree(files.exports() / ("." + info.id));
  remove_tree(folder(files));
}

std::vector<ExportRecord> read_records(const DaemonFiles& files) {
  std::vector<ExportRecord> records;
  for (const std::string& id : list_directory(files.exports())) {
    ExportRecord record;
    try {
      record = read_record(files.exports() / id / kRecordName);
      record.info.id = id;
    } catch (const Error& error) {
      record.info = {.id = id, .writable = true, .state = ExportState::kDead, .failure = error.what()};
      record.private_upper = path_exists(record.private_upper_folder(files));
      record.plain_references = record.private_upper ? 1 : 0;
    }
    if (record.private_upper) record.info.upper_folder = record.private_upper_folder(files);
    records.push_back(std::move(record));
  }
  return records;
}

}  // namespace aenv::block
