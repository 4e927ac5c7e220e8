// The calls on templates, their tags, and snapshots, which are templates too.

#include "base/json.h"
#include "server/common/paging.h"
#include "server/common/route.h"
#include "server/common/sandboxes.h"
#include "server/e2b/templates.h"
#include "vm/ops/snapshot.h"

namespace aenv::server {
namespace {

// Earlier versions, NAME~1 and so on, can be started like any name but are not listed.
bool is_version(std::string_view name) { return name.find('~') != std::string_view::npos; }

Json describe_shape(const Node& node, const store::Record& record) {
  const store::Machine shape = node.service.size_of_machine({}, record);
  return {{"cpuCount", shape.cpus},
          {"memoryMB", shape.memory_bytes / kMiB},
          {"diskSizeMB", record.disk_size_bytes / kMiB},
          {"envdVersion", kEnvdVersion},
          {"createdAt", record.origin.created},
          {"updatedAt", record.origin.created}};
}

// Returns null if the template's records have just been removed.
Json describe_template(const Node& node, const std::string& base,
                       const std::map<std::string, store::RecordId>& tags) {
  std::map<store::RecordId, Json> builds;
  Json json;
  for (const auto& [tag, id] : tags) {
    const auto record = node.catalog().record(id);
    if (!record) continue;
    Json& build = builds[id] = describe_shape(node, *record);
    build["buildID"] = node.catalog().build_id(id);
    if (json.is_null() || tag == kDefaultTag) json = build;
    build["status"] = "ready";
  }
  if (json.is_null()) return json;
  const Json names = Json::array({base});
  json.update({{"templateID", base},
               {"names", names},
               {"aliases", names},
               {"public", false},
               {"buildStatus", "ready"},
               {"buildCount", builds.size()},
               {"spawnCount", 0},
               {"lastSpawnedAt", nullptr},
               {"createdBy", nullptr}});
  for (auto& [id, build] : builds) json["builds"].push_back(std::move(build));
  return json;
}

template <bool IsPaged>
void list_templates(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  std::map<std::string, std::map<std::string, store::RecordId>> families;
  for (const auto& [id, words] : node.catalog().names()) {
    for (const std::string& word : words) {
      if (const TemplateName name = TemplateName::parse(word); !is_version(word))
        families[name.base][name.tag] = id;
    }
  }
  std::vector<std::pair<std::string, Json>> items;
  for (const auto& [base, tags] : families) {
    if (Json json = describe_template(node, base, tags); !json.is_null())
      items.emplace_back(base, std::move(json));
  }
  if (IsPaged) return reply_with_page(exchange, std::move(items), false);
  Json all = Json::array();
  for (auto& [base, json] : items) all.push_back(std::move(json));
  exchange.reply(200, all);
}

// Returns all the tags of a template if `word` is a bare name, or only the one tag if it is NAME:TAG.
std::map<std::string, store::RecordId> load_tags(const Node& node, const std::string& word) {
  const TemplateName name = TemplateName::parse(word);
  auto tags = list_tags(node.catalog().names(), name.base);
  if (name.base != word) std::erase_if(tags, [&](const auto& tag) { return tag.first != name.tag; });
  if (tags.empty()) fail(ErrorCode::kNotFound, "no template '{}'", word);
  return tags;
}

void get_template(Node& node, Exchange& exchange, const Parameters& parameters) {
  const Json json =
      describe_template(node, TemplateName::parse(parameters[0]).base, load_tags(node, parameters[0]));
  if (json.is_null()) fail(ErrorCode::kNotFound, "no template '{}'", parameters[0]);
  exchange.reply(200, json);
}

void get_alias(Node& node, Exchange& exchange, const Parameters& parameters) {
  load_tags(node, parameters[0]);
  exchange.reply(200, {{"templateID", TemplateName::parse(parameters[0]).base}, {"public", false}});
}

// Removing a record's last name removes the record too. Existing sandboxes keep the layers that they use.
void remove_name(const Node& node, const TemplateName& name) {
  const std::string whole = name.base + ":" + name.tag;
  const std::string word = node.catalog().find_name(whole) ? whole : name.stored();
  if (!node.catalog().find_name(word)) return;
  if (const auto removal = node.catalog().plan_removals({word}).at(0)) node.catalog().remove({*removal});
}

void remove_template(Node& node, Exchange& exchange, const Parameters& parameters) {
  for (const auto& [tag, id] : load_tags(node, parameters[0]))
    remove_name(node, {TemplateName::parse(parameters[0]).base, tag});
  exchange.reply(204);
}

void get_tags(Node& node, Exchange& exchange, const Parameters& parameters) {
  Json tags = Json::array();
  for (const auto& [tag, id] : load_tags(node, parameters[0])) {
    if (const auto record = node.catalog().record(id))
      tags.push_back(
          {{"tag", tag}, {"buildID", node.catalog().build_id(id)}, {"createdAt", record->origin.created}});
  }
  exchange.reply(200, tags);
}

// Parses and validates all the tags, so that a bad tag fails the request before any tag is changed.
std::vector<TemplateName> parse_tags(const JsonFields& fields, const std::string& word) {
  std::vector<TemplateName> names;
  for (const std::string& tag : read_tags(fields)) {
    names.push_back({TemplateName::parse(word).base, tag});
    std::ignore = names.back().stored();
  }
  if (names.empty()) fail(ErrorCode::kUsage, "tags must be given");
  return names;
}

void add_tags(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const JsonFields fields = exchange.read_fields();
  const std::string target = fields.required_text("target");
  const std::vector<TemplateName> names = parse_tags(fields, target);
  const store::RecordId id = load_template(node, target).id;
  std::vector<std::string> words;
  for (const TemplateName& name : names) words.push_back(name.stored());
  node.catalog().publish(id, words);
  exchange.reply(201, {{"buildID", node.catalog().build_id(id)}, {"tags", fields.texts("tags")}});
}

void remove_tags(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const JsonFields fields = exchange.read_fields();
  const std::string word = fields.required_text("name");
  const std::vector<TemplateName> names = parse_tags(fields, word);
  load_tags(node, word);
  for (const TemplateName& name : names) remove_name(node, name);
  exchange.reply(204);
}

Json describe_snapshot(const Node& node, const store::Record& record, const std::vector<std::string>& names) {
  Json json = describe_shape(node, record);
  // The ID includes the tag, since deleting a bare name would delete all its tags.
  const TemplateName name = TemplateName::parse(names.front());
  json["snapshotID"] = fmt::format("{}:{}", name.base, name.tag);
  json["names"] = names;
  return json;
}

void create_snapshot(Node& node, Exchange& exchange, const Parameters& parameters) {
  const JsonFields fields = exchange.read_fields();
  fields.refuse_false("memory", "a snapshot always keeps memory");
  const std::string wanted = fields.text("name").value_or("");
  std::string name = wanted.empty() ? "" : TemplateName::parse(wanted).stored();
  const Sandbox sandbox = load_sandbox(node, exchange, parameters[0]);
  const store::RecordId id =
      node.service.snapshot(sandbox.vm.id, name.empty() ? std::nullopt : std::optional(name), {}, node.log)
          .id;
  // Garbage collection would remove a snapshot that has no name, but clients expect it to stay until they
  // delete it.
  if (name.empty()) node.catalog().publish(id, {name = "snapshot-" + id.short_hex()});
  exchange.reply(201, describe_snapshot(node, store::resolve(node.store, id.hex()).record, {name}));
}

void list_snapshots(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const std::string sandbox = exchange.query("sandboxID").value_or("");
  const std::string wanted = exchange.query("name").value_or("");
  std::vector<std::pair<std::string, Json>> items;
  for (auto& [id, names] : node.catalog().names()) {
    std::erase_if(names, [&](const std::string& word) {
      const TemplateName name = TemplateName::parse(word);
      return is_version(word) ||
             (!wanted.empty() && wanted != name.base && wanted != name.base + ":" + name.tag);
    });
    const auto record = names.empty() ? std::nullopt : node.catalog().record(id);
    if (record && record->guest && (sandbox.empty() || record->guest->vm == sandbox))
      items.emplace_back(record->origin.created + id.hex(), describe_snapshot(node, *record, names));
  }
  reply_with_page(exchange, std::move(items), true);
}

void get_snapshot(Node& node, Exchange& exchange, const Parameters& parameters) {
  const store::Entry entry = load_template(node, parameters[0]);
  if (!entry.record.is_snapshot())
    fail(ErrorCode::kNotFound, "'{}' is an image, not a snapshot", parameters[0]);
  exchange.reply(200, describe_snapshot(node, entry.record, {parameters[0]}));
}

}  // namespace

Routes template_routes() {
  using enum Routing;
  return {{"GET", "/v2/templates", list_templates<true>, kAnyNode},
          {"GET", "/templates", list_templates<false>, kAnyNode},
          {"GET", "/templates/aliases/*", get_alias, kAnyNode},
          {"POST", "/templates/tags", add_tags, kAnyNode},
          {"DELETE", "/templates/tags", remove_tags, kAnyNode},
          {"GET", "/templates/*/tags", get_tags, kAnyNode},
          {"GET", "/templates/*", get_template, kAnyNode},
          {"DELETE", "/templates/*", remove_template, kAnyNode},
          {"POST", "/sandboxes/*/snapshots", create_snapshot, kOwner},
          {"GET", "/snapshots", list_snapshots, kAnyNode},
          {"GET", "/snapshots/*", get_snapshot, kAnyNode}};
}

}  // namespace aenv::server
