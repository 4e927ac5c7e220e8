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
  if (word.ends_with(kLatest)) return store::find_name(store, without_usual_tag(word));
  return is_record_id(word) ? std::optional(store::resolve(store, word).id) : std::nullopt;
}

store::Entry lease_entry(Site& site, const store::RecordId& id) {
  site.workspace.lease({&id, 1});
  store::Entry entry = store::resolve(site.store, id.hex());
  site.workspace.lease_layers(entry.record.disk);
  return entry;
}

store::Entry pull_base(Site& site, const std::string& word, const std::string& platform) {
  image::PullOptions pulling = site.options.pulling;
  if (!platform.empty()) pulling.platform = repo::Platform::parse(platform);
  // A source on this host is always pulled again: its files may have changed, and checking them is cheap.
  if (const auto transport = image::find_transport(word); transport && transport->is_on_host()) {
    if (!site.options.base_folder)
      fail(ErrorCode::kUsage, "this build has no context, so it cannot read '{}'", word);
    const size_t length = transport->prefix.size();
    const std::string source =
        word.substr(0, length) + (*site.options.base_folder / word.substr(length)).native();
    return lease_entry(site, image::pull(site.workspace, source, pulling, site.progress));
  }
  const bool is_native = !pulling.platform || repo::Platform::host().accepts(*pulling.platform);
  const std::string remembered = is_native ? word : word + " for " + platform;
  std::optional<store::RecordId> id;
  if (!site.options.pull && is_native && !is_lower_hex(word)) id = store::try_resolve(site.store, word);
  if (!site.options.pull && !id) id = site.cache.restore_base(remembered);
  if (!id) {
    const bool may_be_name = word.find_first_of(":/") == std::string::npos;
    const auto pull = [&] { return image::pull(site.workspace, word, pulling, site.progress); };
    id = may_be_name ? with_context("no image here has that name, and it cannot be pulled", pull) : pull();
  }
  store::Entry entry = lease_entry(site, *id);
  site.cache.save_base(remembered, entry);
  return entry;
}

}  // namespace

std::string_view without_usual_tag(std::string_view word) {
  if (word.ends_with(kLatest)) word.remove_suffix(kLatest.size());
  return word;
}

bool is_record_id(std::string_view word) {
  return word.starts_with("sha256:") || (word.size() >= kMinIdDigits && is_lower_hex(word));
}

store::Entry find_base(Site& site, const std::string& word, const std::string& platform) {
  if (word == "scratch") return empty_image(site);
  for (const std::string& own : {site.spec.name, site.options.image_name}) {
    if (own.empty() || (word != own && word != own + std::string(kLatest))) continue;
    fail(ErrorCode::kUsage,
         "'{0}' is also the name of the result, so each build would lie on the last; choose another name, or "
         "write docker://{0}",
         word);
  }
  const auto id = find_local(site.store, word);
  return id ? lease_entry(site, *id) : pull_base(site, word, platform);
}

store::Entry empty_image(Site& site) {
  store::Record record{.disk = {image::make_empty_disk(site.workspace, image::kDefaultDiskBytes)},
                       .disk_size_bytes = image::kDefaultDiskBytes};
  record.disk[0].created_by = "FROM scratch";
  return {store::id_of_record(store::encode_record(record)), record};
}

}  // namespace aenv::build
