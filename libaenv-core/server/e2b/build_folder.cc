#include "server/e2b/build_folder.h"

#include "base/codec.h"
#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "base/uuid.h"
#include "server/e2b/retention.h"

namespace aenv::server {
namespace {

constexpr const char* kRequestFile = "request.json";
constexpr const char* kLogFile = "log";  // one JSON object per line; created when the build begins
constexpr const char* kResultFile = "result.json";
constexpr uint64_t kMaxLogBytes = 4 * kMiB;
constexpr size_t kMaxPageEntries = 1000;
constexpr size_t kMaxMessageBytes = 64 * kKiB;

Json read_json(const Path& file) { return parse_json(read_file(file), file.native()); }

}  // namespace

static void serialize(Codec& codec, TemplateRequest& request) {
  codec.required("template", request.template_id);
  codec.required("names", request.names);
  codec.required("free_disk_bytes", request.free_disk_bytes);
  codec.optional("cpus", request.shape.cpus);
  codec.optional("memory_bytes", request.shape.memory_bytes);
}

BuildFolder BuildFolder::create(const store::Store& store, const TemplateRequest& request) {
  make_room_for_build(store);
  BuildFolder folder(store.api() / "builds" / format_uuid(random_hex(32)));
  make_directories(folder.path_);
  write_file_atomically(folder.path_ / kRequestFile, to_json_text(request), Durability::kCrash);
  return folder;
}

BuildFolder BuildFolder::open(const store::Store& store, const std::string& template_id,
                              const std::string& id) {
  BuildFolder folder(store.api() / "builds" / id);
  if (!is_uuid(id) || !path_exists(folder.path_ / kRequestFile) ||
      folder.request().template_id != template_id)
    fail(ErrorCode::kNotFound, "the template '{}' has no build '{}'", template_id, id);
  return folder;
}

TemplateRequest BuildFolder::request() const {
  const Path file = path_ / kRequestFile;
  return from_json_text<TemplateRequest>(read_file(file), file.native());
}

FileLock BuildFolder::begin() const {
  const auto refuse_again = [&] {
    if (path_exists(path_ / kLogFile)) fail(ErrorCode::kConflict, "this build has already been started");
  };
  refuse_again();
  FileLock lock = FileLock::acquire(path_, LockMode::kExclusive, Deadline::after(std::chrono::seconds(2)));
  refuse_again();
  open_file(path_ / kLogFile, O_WRONLY | O_CREAT);
  return lock;
}

void BuildFolder::log(std::string_view level, std::string_view step, std::string_view message) const {
  const UniqueFd file = open_file(path_ / kLogFile, O_WRONLY | O_APPEND);
  const auto add = [&](std::string_view entry_level, std::string_view text) {
    const Json entry{{"timestamp", timestamp_now()},
                     {"level", entry_level},
                     {"step", step},
                     {"message", text.substr(0, kMaxMessageBytes)}};
    write_all(file.get(), as_bytes(dump_json(entry) + "\n"), "the build's log");
    return size_of(file.get(), "the build's log");
  };
  if (size_of(file.get(), "the build's log") >= kMaxLogBytes) {
    if (level == "error") add(level, message);
  } else if (add(level, message) >= kMaxLogBytes) {
    add("warn", "the log is full; from here on it keeps only errors");
  }
}

void BuildFolder::note_success() const {
  write_file_atomically(path_ / kResultFile, dump_json({{"status", "ready"}}));
}

void BuildFolder::note_failure(std::string_view step, std::string_view message) const {
  const Json reason{
      {"message", message.substr(0, kMaxMessageBytes)}, {"step", step}, {"logEntries", Json::array()}};
  write_file_atomically(path_ / kResultFile, dump_json({{"status", "error"}, {"reason", reason}}));
}

Json BuildFolder::describe(size_t log_offset) const {
  // Check the log, the lock and the result in this order. A build holds its lock before it creates the log,
  // and writes its result before it releases the lock. A build that begins or ends during these checks is
  // therefore not mistaken for an interrupted build.
  const bool begun = path_exists(path_ / kLogFile);
  const bool running = begun && !FileLock::try_acquire_existing(path_, LockMode::kShared);
  Json json{{"status", running ? "building" : "waiting"}};
  if (path_exists(path_ / kResultFile)) {
    json = read_json(path_ / kResultFile);
  } else if (begun && !running) {
    json = {{"status", "error"},
            {"reason", {{"message", "the server stopped during the build; start another"}}}};
  }
  json.update({{"templateID", request().template_id},
               {"buildID", id()},
               {"logs", Json::array()},
               {"logEntries", Json::array()}});
  const std::string text = read_file_if_exists(path_ / kLogFile).value_or("");
  const std::vector<std::string_view> lines = split(text, '\n');
  for (size_t i = log_offset; i + 1 < lines.size() && i - log_offset < kMaxPageEntries; ++i) {
    Json entry = parse_json(lines[i], "the build's log");
    json["logs"].push_back(entry.at("message"));
    json["logEntries"].push_back(std::move(entry));
  }
  return json;
}

}  // namespace aenv::server
