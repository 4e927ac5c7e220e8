#include "client/build_wire.h"

#include "base/text.h"
#include "client/relay.h"
#include "storage/store/versions.h"

namespace aenv::client {
namespace {

constexpr uint64_t kMaxSecretBytes = kMiB;

Json encode_instruction(const build::Instruction& instruction) {
  Json json{{"keyword", to_string(instruction.keyword)},
            {"place", encode_bytes(instruction.place)},
            {"arguments", encode_bytes(instruction.arguments)},
            {"stops_at_failure", instruction.stops_at_failure},
            {"flags", Json::array()},
            {"documents", Json::array()}};
  for (const auto& [name, value] : instruction.flags)
    json["flags"].push_back({{"name", name}, {"value", value ? Json(encode_bytes(*value)) : Json()}});
  for (const auto& [name, content, expands] : instruction.documents) {
    json["documents"].push_back(
        {{"name", encode_bytes(name)}, {"content", encode_bytes(content)}, {"expands", expands}});
  }
  return json;
}

build::Instruction decode_instruction(const Json& json) {
  build::Instruction instruction{.keyword = build::parse_keyword(json.at("keyword").get<std::string>()),
                                 .place = bytes_in(json.at("place")),
                                 .arguments = bytes_in(json.at("arguments")),
                                 .stops_at_failure = json.at("stops_at_failure")};
  for (const Json& flag : json.at("flags")) {
    const Json& value = flag.at("value");
    instruction.flags.push_back(
        {flag.at("name"), value.is_null() ? std::nullopt : std::optional(bytes_in(value))});
  }
  for (const Json& document : json.at("documents")) {
    instruction.documents.push_back(
        {bytes_in(document.at("name")), bytes_in(document.at("content")), document.at("expands")});
  }
  return instruction;
}

Json encode_spec(const build::Spec& spec) {
  const build::StartCommand& service = spec.service;
  Json json{{"escape", std::string(1, spec.recipe.escape)},
            {"instructions", Json::array()},
            {"machine", encode_start(spec.machine)},
            {"start", encode_bytes(service.start)},
            {"start_entrypoint", service.start_entrypoint},
            {"ready", encode_bytes(service.ready)},
            {"ready_timeout_ms", service.ready_timeout.count()}};
  for (const build::Instruction& instruction : spec.recipe.instructions)
    json["instructions"].push_back(encode_instruction(instruction));
  if (!spec.name.empty()) json["name"] = spec.name;
  if (spec.kept_versions) json["keep"] = std::to_string(*spec.kept_versions);
  if (spec.step_network) json["step_network"] = encode_network(*spec.step_network);
  if (service.ready_port) json["ready_port"] = *service.ready_port;
  return json;
}

build::Spec decode_spec(const Json& json, const EntryFinder& find_entry) {
  build::Spec spec{.recipe = {.escape = json.at("escape") == "`" ? '`' : '\\'},
                   .name = name_field(json, "name").value_or(""),
                   .machine = decode_start(json.at("machine"), find_entry),
                   .service = {.start = bytes_in(json.at("start")),
                               .start_entrypoint = json.at("start_entrypoint"),
                               .ready = bytes_in(json.at("ready"))}};
  for (const Json& instruction : json.at("instructions"))
    spec.recipe.instructions.push_back(decode_instruction(instruction));
  if (const auto kept = optional_field<std::string>(json, "keep"))
    spec.kept_versions = store::parse_kept_versions(*kept);
  if (json.contains("step_network")) spec.step_network = decode_network(json["step_network"]);
  if (const auto port = number_field(json, "ready_port", 1, UINT16_MAX))
    spec.service.ready_port = static_cast<uint16_t>(*port);
  spec.service.ready_timeout = duration_field(json, "ready_timeout_ms").value_or(spec.service.ready_timeout);
  return spec;
}

timespec decode_time(const Json& json) { return {json.at(0), json.at(1).get<uint32_t>() % 1'000'000'000}; }

}  // namespace

std::string bytes_in(const Json& text) { return decode_bytes(text.get_ref<const std::string&>()); }

Json encode_order(const build::Spec& spec, const build::Options& options) {
  Json json{{"spec", encode_spec(spec)},         {"arguments", Json::object()},
            {"secrets", Json::object()},         {"target", encode_bytes(options.target)},
            {"snapshot", options.snapshot},      {"pull", options.pull},
            {"keep_failed", options.keep_failed}};
  for (const auto& [name, value] : options.arguments)
    json["arguments"][encode_bytes(name)] = encode_bytes(value);
  for (const auto& [id, secret] : options.secrets)
    json["secrets"][encode_bytes(id)] = {{"value", encode_bytes(secret.value)},
                                         {"store", secret.may_be_stored}};
  if (!options.image_name.empty()) json["image"] = options.image_name;
  if (options.max_age) json["max_age_ms"] = options.max_age->count();
  if (options.deadline != Deadline::never()) json["timeout_ms"] = options.deadline.poll_timeout_ms();
  return json;
}

BuildOrder decode_order(const Json& json, const EntryFinder& find_entry) {
  build::Options options{.target = bytes_in(json.at("target")),
                         .image_name = name_field(json, "image").value_or(""),
                         .snapshot = json.at("snapshot"),
                         .pull = json.at("pull"),
                         .max_age = duration_field(json, "max_age_ms"),
                         .keep_failed = json.at("keep_failed")};
  if (const auto timeout = duration_field(json, "timeout_ms")) options.deadline = Deadline::after(*timeout);
  for (const auto& [name, value] : json.at("arguments").items())
    options.arguments[decode_bytes(name)] = bytes_in(value);
  for (const auto& [id, secret] : json.at("secrets").items()) {
    const build::Secret& kept =
        options.secrets[decode_bytes(id)] = {bytes_in(secret.at("value")), secret.at("store")};
    if (kept.value.size() > kMaxSecretBytes) fail(ErrorKind::kUsage, "a secret can have at most 1 MiB");
  }
  return {decode_spec(json.at("spec"), find_entry), std::move(options)};
}

Json encode_step(const build::StepReport& report) {
  return {{"number", report.number},
          {"total", report.total},
          {"title", encode_bytes(report.title)},
          {"cached", report.cached}};
}

build::StepReport decode_step(const Json& json) {
  return {json.at("number"), json.at("total"), bytes_in(json.at("title")), json.at("cached")};
}

Json encode_node(const build::TreeEntry& node) {
  return {{"name", encode_bytes(Path(node.path).filename().native())},
          {"mode", node.mode},
          {"size", node.size_bytes},
          {"modified", {node.modified.tv_sec, node.modified.tv_nsec}},
          {"changed", {node.changed.tv_sec, node.changed.tv_nsec}},
          {"device", node.special_device},
          {"inode", node.inode},
          {"links", node.links},
          {"target", encode_bytes(node.link_target)}};
}

build::TreeEntry decode_node(const Json& json, const std::string& folder) {
  const std::string name = bytes_in(json.at("name"));
  build::TreeEntry node{.path = build::join_path(folder, name),
                   .mode = json.at("mode"),
                   .size_bytes = number_field(json, "size", 0, INT64_MAX).value_or(0),
                   .modified = decode_time(json.at("modified")),
                   .changed = decode_time(json.at("changed")),
                   .special_device = json.at("device"),
                   .inode = json.at("inode"),
                   .links = json.at("links"),
                   .link_target = bytes_in(json.at("target"))};
  if (name == "." || name == ".." || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos ||
      node.path.size() > PATH_MAX || node.link_target.size() > PATH_MAX)
    fail(ErrorKind::kDamaged, "the context has an entry whose name cannot be");
  return node;
}

Json encode_failure(const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  Json json{{"failure", encode_bytes(failure.what())},
            {"kind", static_cast<int>(error != nullptr ? error->kind() : ErrorKind::kFailed)}};
  if (const auto* step = dynamic_cast<const build::StepFailure*>(&failure)) {
    Json& lines = json["last_lines"] = Json::array();
    for (const std::string& line : step->last_lines()) lines.push_back(encode_bytes(line));
    if (step->kept_vm()) json["kept_vm"] = step->kept_vm()->text();
  }
  return json;
}

void throw_if_failure(const Json& message) {
  if (!message.contains("failure")) return;
  const Error error(kind_in(message).value_or(ErrorKind::kFailed), bytes_in(message["failure"]));
  if (!message.contains("last_lines")) throw Error(error);
  std::vector<std::string> lines;
  for (const Json& line : message["last_lines"]) lines.push_back(bytes_in(line));
  throw build::StepFailure(
      error, std::move(lines),
      message.contains("kept_vm") ? std::optional(decode_vm_id(message["kept_vm"])) : std::nullopt);
}

}  // namespace aenv::client
