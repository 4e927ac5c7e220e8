#include "cli/records.h"

#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "service/vm_service.h"

namespace aenv::cli {
namespace {

const char* plural_of(RecordKinds kinds) {
  return kinds == RecordKinds::kAll ? "images and snapshots" : "snapshots";
}

Operand ref_operand(RecordKinds kinds, Arity arity) {
  return {"REF", "a name, an ID or its first 4 or more digits", arity,
          kinds == RecordKinds::kAll ? complete_refs() : complete_snapshots()};
}

void check_kind(RecordKinds kinds, bool is_snapshot, std::string_view ref) {
  if (kinds == RecordKinds::kSnapshots && !is_snapshot) {
    fail(ErrorCode::kNotFound, "'{}' is an image, not a snapshot; use aenv-store", ref);
  }
}

uint64_t total_size(const store::LayerList& layers) {
  uint64_t total = 0;
  for (const store::LayerRef& layer : layers) total += layer.size_bytes;
  return total;
}

Json summary_of(const store::Entry& entry, const std::vector<std::string>& names) {
  const store::Record& record = entry.record;
  Json json;
  json["id"] = entry.id.hex();
  json["kind"] = record.kind();
  json["names"] = names;
  json["created"] = record.origin.created;
  json["source"] = record.origin.source;
  json["size_bytes"] = total_size(record.all_layers());
  json["secrets"] = record.guest ? record.guest->secrets : record.secrets_on_disk;
  json["parent"] = record.guest ? Json(record.guest->parent.hex()) : Json();
  return json;
}

int list(const Args& args, RecordKinds kinds) {
  const auto [entries, problems] = args.service().list_records(kinds == RecordKinds::kAll);
  for (const std::string& problem : problems) print_message(problem);
  auto names = args.service().list_names();
  if (args.flag("json")) {
    JsonListing listing;
    for (const store::Entry& entry : entries) listing.add(summary_of(entry, names[entry.id]));
    listing.finish();
  } else if (args.flag("quiet")) {
    for (const store::Entry& entry : entries) print_line(entry.id.hex());
  } else {
    Table table({"ID", "KIND", "NAMES", "SIZE", "CREATED (UTC)", "FROM"});
    for (const auto& [id, record] : entries) {
      table.add({id.short_hex(), record.kind(), join(names[id], ","),
                 format_size(total_size(record.all_layers())), format_timestamp(record.origin.created),
                 record.guest ? record.guest->parent.short_hex() : record.origin.source});
    }
    table.print();
  }
  return problems.empty() ? 0 : exit_status_of(ErrorCode::kDamaged);
}

int inspect(const Args& args, RecordKinds kinds) {
  const store::Entry entry = args.service().resolve(args.operand("REF"));
  check_kind(kinds, entry.record.is_snapshot(), args.operand("REF"));
  Json json = entry.record;
  json.update(summary_of(entry, args.service().list_names()[entry.id]));
  print_json(json);
  return 0;
}

int remove(const Args& args, RecordKinds kinds) {
  if (!args.flag("REF") && !args.flag("force")) fail(ErrorCode::kUsage, "nothing to remove; give a REF");
  // Every REF is checked before anything is removed.
  const std::vector<std::string> refs = args.values("REF");
  const auto planned = args.service().plan_removals(refs);
  std::vector<store::Removal> removals;
  for (size_t i = 0; i < refs.size(); ++i) {
    if (!planned[i] && !args.flag("force")) throw store::no_such_ref(refs[i]);
    if (planned[i]) check_kind(kinds, removals.emplace_back(*planned[i]).is_snapshot, refs[i]);
  }
  if (!args.flag("dry-run")) {
    args.service().remove_records(removals);
    return 0;
  }
  for (const store::Removal& removal : removals) {
    for (const std::string& name : removal.names) print_line("name " + name);
    if (removal.record) print_line((removal.is_snapshot ? "snapshot " : "image ") + removal.id.hex());
  }
  return 0;
}

}  // namespace

Command list_records_command(std::string_view program, RecordKinds kinds) {
  return {.name = "ls",
          .summary = fmt::format("List {}", plural_of(kinds)),
          .example = fmt::format("{} ls --json | jq -r '.[].names[]'", program),
          .options = kListingOptions,
          .run = [kinds](const Args& args) { return list(args, kinds); }};
}

Command inspect_record_command(std::string_view program, RecordKinds kinds) {
  return {.name = "inspect",
          .summary = "Print a record as JSON",
          .example = fmt::format("{} inspect ready | jq '.disk[].digest'", program),
          .operands = {ref_operand(kinds, Arity::kOne)},
          .options = {{"--json", "", "print JSON, as is the default"}},
          .run = [kinds](const Args& args) { return inspect(args, kinds); }};
}

Command remove_records_command(std::string_view program, RecordKinds kinds) {
  return {.name = "rm",
          .summary = fmt::format("Remove {}, and the layers that only they need", plural_of(kinds)),
          .example = fmt::format("{} rm ready", program),
          .operands = {ref_operand(kinds, Arity::kAny)},
          .options = {{"-f,--force", "", "a missing REF, or none, is no error"},
                      {"--dry-run", "", "print what would go, and change nothing"}},
          .run = [kinds](const Args& args) { return remove(args, kinds); }};
}

}  // namespace aenv::cli
