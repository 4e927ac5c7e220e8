#include "build/bases.h"

#include "base/text.h"
#include "image/ext4/empty_disk.h"
#include "image/ext4/format.h"
#include "image/oci/source.h"

namespace aenv::build {
namespace {

// A shorter run of hex digits is more likely a word, such as "cafe".
constexpr size_t kMinIdDigits = 12;
constexpr std::string_view kLatest = ":latest";

std::optional<store::RecordId> find_local(const store::Store& store, std::string_view word) {
  if (auto id = store::find_name(store, word)) return id;
  if (word.ends_with(kLatest)) return store::find_name(store, without_default_tag(word));
  return is_record_id(word) ? std::optional(store::resolve(store, word).id) : std::nullopt;
}

store::Entry lease_entry(BuildState& state, const store::RecordId& id) {
  state.workspace.lease({&id, 1});
  store::Entry entry = store::resolve(state.store, id.hex());
  state.workspace.lease_layers(entry.record.disk);
  return entry;
}

store::Entry pull_base(BuildState& state, const std::string& word, const std::string& platform) {
  image::PullOptions pulling = state.options.pulling;
  if (!platform.empty()) pulling.platform = repo::Platform::parse(platform);
  // A source on this host is always pulled again: its files may have changed, and checking them is cheap.
  if (const auto transport = image::find_transport(word); transport && transport->is_on_host()) {
    if (!state.options.base_folder)
      fail(ErrorCode::kUsage, "this build has no context, so it cannot read '{}'", word);
    const size_t length = transport->prefix.size();
    const std::string source =
        word.substr(0, length) + (*state.options.base_folder / word.substr(length)).native();
    return lease_entry(state, image::pull(state.workspace, source, pulling, state.progress));
  }
  const bool is_native = !pulling.platform || repo::Platform::host().accepts(*pulling.platform);
  const std::string remembered = is_native ? word : word + " for " + platform;
  std::optional<store::RecordId> id;
  if (!state.options.pull && is_native && !is_lower_hex(word)) id = store::try_resolve(state.store, word);
  if (!state.options.pull && !id) id = state.cache.restore_base(remembered);
  if (!id) {
    const bool may_be_name = word.find_first_of(":/") == std::string::npos;
    const auto pull = [&] { return image::pull(state.workspace, word, pulling, state.progress); };
    id = may_be_name ? with_context("no image here has that name, and it cannot be pulled", pull) : pull();
  }
  store::Entry entry = lease_entry(state, *id);
  state.cache.save_base(remembered, entry);
  return entry;
}

}  // namespace

std::string_view without_default_tag(std::string_view word) {
  if (word.ends_with(kLatest)) word.remove_suffix(kLatest.size());
  return word;
}

bool is_record_id(std::string_view word) {
  return word.starts_with("sha256:") || (word.size() >= kMinIdDigits && is_lower_hex(word));
}

store::Entry find_base(BuildState& state, const std::string& word, const std::string& platform) {
  if (word == "scratch") return empty_image(state);
  for (const std::string& own : {state.spec.name, state.options.image_name}) {
    if (own.empty() || (word != own && word != own + std::string(kLatest))) continue;
    fail(ErrorCode::kUsage,
         "'{0}' is also the name of the result, so each build would lie on the last; choose another name, or "
         "write docker://{0}",
         word);
  }
  const auto id = find_local(state.store, word);
  return id ? lease_entry(state, *id) : pull_base(state, word, platform);
}

store::Entry empty_image(BuildState& state) {
  store::Record record{.disk = {image::make_empty_disk(state.workspace, image::kDefaultDiskBytes)},
                       .disk_size_bytes = image::kDefaultDiskBytes};
  record.disk[0].created_by = "FROM scratch";
  return {store::id_of_record(store::encode_record(record)), record};
}

}  // namespace aenv::build
