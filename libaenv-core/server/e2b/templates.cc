#include "server/e2b/templates.h"

#include "base/text.h"
#include "base/uuid.h"
#include "image/oci/source.h"
#include "image/repo/location.h"
#include "server/common/http_types.h"

namespace aenv::server {
namespace {

// A shorter string of hex digits is more likely a mistyped name than an ID.
constexpr size_t kMinIdDigits = 12;
constexpr std::string_view kRegistry = "docker://";

void refuse_other_sources(std::string_view word) {
  if (word.starts_with(kRegistry)) word.remove_prefix(kRegistry.size());
  if (const auto transport = image::find_transport(word)) {
    fail(ErrorCode::kUsage,
         "'{}' sources are refused over the API; use a registry, or run aenv-pull --name on the host",
         transport->prefix);
  }
}

}  // namespace

TemplateName TemplateName::parse(std::string_view word) {
  const size_t colon = word.find_last_of(":/");
  if (colon == std::string_view::npos || word[colon] == '/')
    return {std::string(word), std::string(kDefaultTag)};
  return {std::string(word.substr(0, colon)), std::string(word.substr(colon + 1))};
}

std::string TemplateName::stored() const {
  if (!repo::is_valid_name(tag) || is_uuid(tag))
    fail(ErrorCode::kUsage, "'{}' cannot be a tag: use letters, digits, '_', '.' and '-', and no UUID", tag);
  std::string name = tag == kDefaultTag ? base : base + ":" + tag;
  store::check_name(base);
  store::check_name(name);
  refuse_other_sources(name);
  return name;
}

std::map<std::string, store::RecordId> list_tags(const store::NamesByRecord& names, std::string_view base) {
  std::map<std::string, store::RecordId> tags;
  for (const auto& [id, words] : names) {
    for (const std::string& word : words) {
      if (const TemplateName name = TemplateName::parse(word); name.base == base) tags[name.tag] = id;
    }
  }
  return tags;
}

std::optional<store::RecordId> find_template(const Node& node, const std::string& word) {
  refuse_other_sources(word);
  if (const auto id = node.catalog().find_name(word)) return id;
  const TemplateName name = TemplateName::parse(word);
  if (const auto id = name.tag == kDefaultTag ? node.catalog().find_name(name.base) : std::nullopt) return id;
  if (is_uuid(name.tag)) {
    for (const auto& [tag, id] : list_tags(node.catalog().names(), name.base)) {
      if (node.catalog().build_id(id) == name.tag) return id;
    }
  }
  if (word.size() < kMinIdDigits && is_lower_hex(to_lower(word))) return std::nullopt;
  return node.catalog().find(word);
}

store::Entry load_template(const Node& node, const std::string& word) {
  const auto id = find_template(node, word);
  if (!id)
    fail(ErrorCode::kNotFound, "no template '{0}'; build it, or run `aenv-pull IMAGE --name {0}` on the host",
         word);
  return node.catalog().load(*id);
}

store::Entry load_image(Node& node, const std::string& word, std::optional<uint64_t> disk_size_bytes,
                        bool refresh) {
  const bool is_local = node.catalog().find_name(word) || is_lower_hex(word);
  if (const auto id = find_template(node, word); id && (is_local || !(refresh || disk_size_bytes)))
    return node.catalog().load(*id);
  service::PullRequest request{.source = word.starts_with(kRegistry) ? word : std::string(kRegistry) + word};
  if (disk_size_bytes) request.disk_size = std::to_string(*disk_size_bytes);
  store::Workspace workspace(node.store);
  try {
    return store::resolve(node.store, node.service.fetch(workspace, request, node.log).hex());
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kLowDiskSpace) throw;
    if (error.is_temporary()) throw error.with_code(ErrorCode::kUpstreamFailed);
    // Unless a system call failed on this host, the image or its registry is at fault, so do not report a
    // server error.
    const bool is_bad_image = http::status_of(error) == 500 && error.error_number() == 0;
    if (is_bad_image || error.code() == ErrorCode::kDenied) throw error.with_code(ErrorCode::kUsage);
    throw;
  }
}

std::vector<std::string> read_tags(const JsonFields& fields) {
  constexpr size_t kMaxTags = 100;
  std::vector<std::string> tags = fields.texts("tags");
  if (tags.size() > kMaxTags) fail(ErrorCode::kUsage, "one request can give at most {} tags", kMaxTags);
  return tags;
}

}  // namespace aenv::server
