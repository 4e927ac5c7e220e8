#include "storage/block/record.h"

#include "base/codec.h"
#include "base/error.h"

namespace aenv::block {
namespace {

constexpr uint64_t kFormatVersion = 1;
constexpr const char* kRecordName = "export.json";

}  // namespace

void serialize(Codec& codec, ExportRecord& record) {
  uint64_t format = kFormatVersion;
  codec.required("format", format);
  if (format != kFormatVersion) fail(ErrorCode::kFailed, "was written by a newer version; upgrade aenv");
  codec.required("info", record.info);
  codec.required("holders", record.holders);
  codec.required("plain_references", record.plain_references);
  codec.required("private_upper", record.private_upper);
  codec.required("origin", record.origin);
  codec.defaulted("disk_reserve", record.reserve);  // release 9e763e8 did not write this field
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
  ExportRecord stored = *this;
  // read_records works this path out again, since the state directory may be moved or copied.
  if (private_upper) stored.info.upper_folder.reset();
  write_file_atomically(folder(files) / kRecordName, to_json_text(stored) + "\n",
                        private_upper ? Durability::kPowerCut : Durability::kCrash);
  if (!private_upper) return;
  for (const Path& above : {files.exports(), files.folder, files.folder.parent_path()}) sync_path(above);
}

void ExportRecord::hide(const DaemonFiles& files) const {
  // The rename fails harmlessly if the folder is already hidden or gone. overlayfs cannot rename a folder
  // that is in one of its lower layers (EXDEV), so in that case the record is deleted instead.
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
      const Path file = files.exports() / id / kRecordName;
      record = from_json_text<ExportRecord>(read_file(file), file.native());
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
