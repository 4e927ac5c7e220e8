#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/stack.h"
#include "commands.h"
#include "image/inspect/describe.h"
#include "image/inspect/verify.h"
#include "image/lazy/download.h"
#include "operands.h"

namespace aenv::layer {

void to_json(Json& json, const ByteRange& range) {
  json = {{"offset_bytes", range.offset_bytes}, {"length_bytes", range.length_bytes}};
}

}  // namespace aenv::layer

namespace aenv::lsmt {
namespace {

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json identity_of(const inspect::Subject& subject, size_t index) {
  const inspect::InspectedLayer& inspected = subject[index];
  Json json;
  json["layer"] = index;
  json["path"] = inspected.path.string();
  json["digest"] = inspected.recorded ? Json(inspected.recorded->digest) : Json();
  json["created_by"] = inspected.created_by();
  return json;
}

int layers(const cli::Args& args) {
  const store::LayerList recorded = *cli::resolve_ref_stack(args, args.operand("REF")).recorded;
  {
    cli::TerminalProgress progress;
    lazy::download_layers(args.store(), recorded, progress);
  }
  const inspect::Subject subject = inspect::subject_of_layers(args.store(), recorded);
  for (const inspect::InspectedLayer& inspected : subject) inspected.open();
  Json list = Json::array();
  for (size_t index = 0; index < subject.size(); ++index) {
    if (!args.flag("json")) cli::print_line(subject[index].path.native());
    list.push_back(identity_of(subject, index));
  }
  if (args.flag("json")) cli::print_json(list);
  return 0;
}

uint64_t zeroed_bytes(const layer::Layer& layer) {
  uint64_t total = 0;
  for (const layer::Extent& extent : layer.extents()) total += extent.zeroed ? extent.length.bytes() : 0;
  return total;
}

Json report_json(const layer::Uuid& uuid) { return uuid.is_none() ? Json() : Json(uuid.to_string()); }

// Adds a layer's description to its JSON. Fields that could not be read are left out.
void add_description(Json& json, const inspect::Description& description) {
  if (description.stored_bytes) json["stored_bytes"] = *description.stored_bytes;
  json["tar"] = description.tar;
  json["zfile"] = nullptr;
  if (const auto& zfile = description.zfile) {
    json["zfile"] = {{"algorithm", name_of(zfile->compression)},
                     {"block_bytes", zfile->block_bytes},
                     {"block_checksums", zfile->block_crcs},
                     {"original_bytes", zfile->original_size_bytes}};
  }
  if (const auto& header = description.header) {
    json["virtual_size_bytes"] = header->virtual_size_bytes;
    json["uuid"] = report_json(header->uuid);
    json["parent_uuid"] = report_json(header->parent_uuid);
    json["comment"] = header->user_tag;
  }
  if (const auto& layer = description.layer) {
    json["extents"] = layer->extents().size();
    json["data_bytes"] = layer->data_bytes();
    json["zeroed_bytes"] = zeroed_bytes(*layer);
  }
  json["fault"] = description.fault.empty() ? Json() : Json(description.fault);
}

void print_field(std::string_view key, std::string_view value) {
  if (!value.empty()) cli::print_line(fmt::format("  {:<12} {}", key, printable(value)));
}

std::string form_of(const inspect::InspectedLayer& inspected, const inspect::Description& description) {
  std::vector<std::string> forms;
  if (description.header) forms.emplace_back(inspected.unsealed ? "LSMT upper" : "LSMT");
  if (const auto& zfile = description.zfile) {
    forms.push_back(fmt::format("ZFile ({}, blocks of {}{})", name_of(zfile->compression),
                                format_size(zfile->block_bytes),
                                zfile->block_crcs ? "" : " without checksums"));
  }
  if (description.tar) forms.emplace_back("tar");
  return join(forms, " in ");
}

void print_description(const inspect::InspectedLayer& inspected, const inspect::Description& description) {
  print_field("created by", inspected.created_by());
  print_field("format", form_of(inspected, description));
  if (description.stored_bytes) print_field("stored", format_size(*description.stored_bytes));
  if (description.zfile) print_field("uncompressed", format_size(description.zfile->original_size_bytes));
  if (const auto& layer = description.layer) {
    print_field("maps",
                fmt::format("{} of data and {} of zeros in {} extents", format_size(layer->data_bytes()),
                            format_size(zeroed_bytes(*layer)), layer->extents().size()));
  }
  if (const auto& header = description.header) {
    print_field("disk size",
                header->virtual_size_bytes != 0 ? format_size(header->virtual_size_bytes) : "as below");
    if (!header->uuid.is_none()) print_field("UUID", header->uuid.to_string());
    if (!header->parent_uuid.is_none()) print_field("parent UUID", header->parent_uuid.to_string());
    print_field("comment", header->user_tag);
  }
  print_field("damaged", description.fault);
}

int info(const cli::Args& args) {
  const inspect::Subject subject = find_subject(args);
  Json json{{"layers", Json::array()}};
  std::vector<layer::Layer> sound;
  std::string first_fault;
  for (size_t index = 0; index < subject.size(); ++index) {
    const inspect::Description description = inspect::describe(subject[index]);
    if (description.layer) sound.push_back(*description.layer);
    if (first_fault.empty()) first_fault = description.fault;
    Json& entry = json["layers"].emplace_back(identity_of(subject, index));
    entry["sealed"] = !subject[index].unsealed;
    add_description(entry, description);
    if (args.flag("json")) continue;
    cli::print_line(fmt::format("Layer {}: {}", index, printable(subject[index].label())));
    print_description(subject[index], description);
  }
  if (first_fault.empty()) {
    const layer::Stack stack(std::move(sound));
    uint64_t data_bytes = 0;
    for (const auto& ranges : inspect::shown_data(stack)) data_bytes += layer::total_length(ranges);
    json["size_bytes"] = stack.size_bytes();
    json["data_bytes"] = data_bytes;
    if (!args.flag("json")) {
      cli::print_line(fmt::format("Disk: {}, of which {} is data", format_size(stack.size_bytes()),
                                  format_size(data_bytes)));
    }
  }
  if (args.flag("json")) cli::print_json(json);
  if (!first_fault.empty()) throw Error(ErrorCode::kDamaged, first_fault);
  return 0;
}

// Formats the first few of `items`, followed by how many more there are.
template <typename Item, typename Show>
std::string some_of(const std::vector<Item>& items, Show show) {
  constexpr size_t kMaxShown = 10;
  std::vector<std::string> words;
  for (size_t i = 0; i < std::min(items.size(), kMaxShown); ++i) words.push_back(show(items[i]));
  if (items.size() > kMaxShown)
    words.push_back(fmt::format("and {} more, which --json lists", items.size() - kMaxShown));
  return words.empty() ? "none" : join(words, ", ");
}

std::string text_of(const layer::ByteRange& range) {
  return fmt::format("{}+{}", range.offset_bytes, range.length_bytes);
}

void print_fault(const inspect::Subject& subject, const inspect::Fault& fault) {
  cli::print_line(printable(fault.layer ? "Layer " + describe_layer(subject, *fault.layer) : "Filesystem"));
  print_field("fault", fault.message);
  if (fault.stored) print_field("layer bytes", text_of(*fault.stored));
  if (fault.disk) print_field("disk bytes", some_of(*fault.disk, text_of));
  if (fault.files) print_field("files", some_of(*fault.files, [](const std::string& path) { return path; }));
}

int verify(const cli::Args& args) {
  const inspect::Subject subject = find_subject(args);
  // By default the filesystem is checked only for a REF's disk, because a list of layer files may be just
  // part of a stack, and so hold an incomplete filesystem.
  const bool whole_disk = !subject.empty() && subject[0].recorded && !args.flag("memory");
  const inspect::Verification result = [&] {
    cli::TerminalProgress progress;
    return inspect::verify(subject, whole_disk || args.flag("filesystem"), progress);
  }();
  if (args.flag("json")) {
    Json faults = Json::array();
    for (const inspect::Fault& fault : result.faults) {
      Json& json =
          faults.emplace_back(fault.layer ? identity_of(subject, *fault.layer) : Json{{"layer", nullptr}});
      json["message"] = fault.message;
      json["stored"] = or_null(fault.stored);
      json["disk"] = or_null(fault.disk);
      json["files"] = or_null(fault.files);
    }
    cli::print_json(
        {{"checked_bytes", result.checked_bytes}, {"faults", faults}, {"remarks", result.remarks}});
  } else {
    for (const inspect::Fault& fault : result.faults) print_fault(subject, fault);
    for (const std::string& remark : result.remarks) cli::print_line("Remark: " + printable(remark));
  }
  if (result.faults.empty()) return 0;
  const size_t others = result.faults.size() - 1;
  fail(ErrorCode::kDamaged, "{}{}", result.faults[0].message,
       others > 0 ? fmt::format(" (and {} more)", others) : "");
}

}  // namespace

cli::Command layers_command() {
  return {.name = "layers",
          .summary = "Print the paths of a REF's layer files, bottom first",
          .example = "aenv-lsmt layers ready | xargs -d '\\n' du -h",
          .operands = {{"REF", "an image or snapshot", cli::Arity::kOne, cli::complete_refs()}},
          .options = {kMemoryOption, cli::kJsonOption},
          .run = layers};
}

cli::Command info_command() {
  return {.name = "info",
          .summary = "Show each layer's headers and sizes, or what is left of them",
          .example = "aenv-lsmt info ready --json | jq '.layers[].data_bytes'",
          .operands = {stack_operand()},
          .options = {kMemoryOption, cli::kJsonOption},
          .run = info};
}

cli::Command verify_command() {
  return {.name = "verify",
          .summary = "Check all that can be checked, and say which files a fault affects",
          .example = "aenv-lsmt verify ready || echo 'build it again'",
          .operands = {stack_operand()},
          .options = {{"--filesystem", "", "check the files in layer files too, as is done for a REF"},
                      kMemoryOption,
                      cli::kJsonOption},
          .run = verify};
}

}  // namespace aenv::lsmt
