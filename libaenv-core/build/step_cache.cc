#include "build/step_cache.h"

#include "base/error.h"
#include "base/text.h"
#include "build/key.h"

namespace aenv::build {
namespace {

uint64_t now_ms() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<uint64_t>(std::chrono::duration_cast<Milliseconds>(since_epoch).count());
}

// Cache entries are not synced to disk. If a power cut loses an entry, its step simply runs again.
void write_if_changed(const Path& path, const std::string& text) {
  if (read_file_if_exists(path) == text) return;
  make_directories(path.parent_path());
  write_file_atomically(path, text, Durability::kCrash);
}

Digest key_of_base(std::string_view source) { return Key().add("base", source).finish(); }

}  // namespace

Path StepCache::path_of(const Digest& key) const { return workspace_.store().cache() / "steps" / key.hex(); }

// An entry has three lines: the result's digest, its creation time in milliseconds, and any network denials.
std::optional<std::pair<Digest, std::string>> StepCache::find(const Digest& key) const {
  const std::string text = read_file_if_exists(path_of(key)).value_or("");
  const std::vector<std::string_view> lines = split(text, '\n');
  const auto made_ms = lines.size() > 1 ? parse_unsigned(lines[1]) : std::nullopt;
  // For an entry from the future the subtraction wraps round, so it counts as too old.
  if (!made_ms || (max_age_ && now_ms() - *made_ms >= static_cast<uint64_t>(max_age_->count())))
    return std::nullopt;
  const auto result = Digest::from_hex(lines[0]);
  if (!result) return std::nullopt;
  return std::pair(*result, std::string(lines.size() > 2 ? lines[2] : ""));
}

std::optional<CachedStep> StepCache::find_step(const Digest& key) {
  const auto entry = find(key);
  if (!entry || !workspace_.lease_layer(entry->first)) return std::nullopt;
  return CachedStep{entry->first, entry->second};
}

std::optional<store::Entry> StepCache::find_snapshot(const Digest& key) try {
  const auto entry = find(key);
  if (!entry) return std::nullopt;
  const store::RecordId& id = entry->first;
  workspace_.lease({&id, 1});
  auto record = store::find_record(workspace_.store(), id);
  if (!record || !record->guest) return std::nullopt;
  workspace_.lease_layers(record->all_layers());
  store::mark_used(workspace_.store(), id);
  return store::Entry{id, std::move(*record)};
} catch (const Error& error) {
  if (error.code() != ErrorCode::kDamaged) throw;
  return std::nullopt;
}

void StepCache::save(const Digest& key, const Digest& result, std::string_view denials) const {
  write_if_changed(path_of(key), fmt::format("{}\n{}\n{}", result.hex(), now_ms(), denials));
}

void StepCache::forget(const Digest& key) const { remove_tree(path_of(key)); }

void StepCache::add_key(const Digest& key, const Digest& second_key) const {
  if (const auto text = read_file_if_exists(path_of(key))) write_if_changed(path_of(second_key), *text);
}

// A base's entry has the digest of the image's top layer on the first line, followed by the image's record.
std::optional<store::RecordId> StepCache::restore_base(std::string_view source) try {
  const auto text = read_file_if_exists(path_of(key_of_base(source)));
  if (!text) return std::nullopt;
  return workspace_.publish_record_text(std::string_view(*text).substr(text->find('\n') + 1));
} catch (const Error& error) {
  if (error.code() != ErrorCode::kDamaged) throw;
  return std::nullopt;
}

void StepCache::save_base(std::string_view source, const store::Entry& base) const {
  const auto file = store::find_record_file(workspace_.store(), base.id);
  if (!file || base.record.disk.empty()) return;
  write_if_changed(path_of(key_of_base(source)),
                   base.record.disk.back().digest.hex() + "\n" + read_file(*file));
}

void StepCache::attach(const store::RecordId& id, const std::set<Digest>& layers) const {
  std::vector<std::string> quoted;
  quoted.reserve(layers.size());
  for (const Digest& layer : layers) quoted.push_back('"' + layer.to_string() + '"');
  write_if_changed(workspace_.store().derived_from(id) / "steps.json", "[" + join(quoted, ",\n") + "]\n");
}

}  // namespace aenv::build
