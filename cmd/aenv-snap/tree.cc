#include "tree.h"

#include <set>

#include "base/text.h"
#include "base/units.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "cli/tree.h"
#include "service/vm_service.h"

namespace aenv::snap {
namespace {

struct Family {
  std::map<store::RecordId, store::Record> records;
  std::map<store::RecordId, std::vector<store::RecordId>> children;  // oldest first
  std::vector<store::RecordId> roots;
  std::map<store::RecordId, std::vector<std::string>> names;
};

Family read_family(service::VmService& service, const std::vector<store::Entry>& snapshots) {
  Family family{.names = service.list_names()};
  for (const store::Entry& entry : snapshots) family.records[entry.id] = entry.record;
  for (const store::Entry& entry : snapshots) {
    const store::RecordId& parent = entry.record.guest.value().parent;
    if (!family.records.contains(parent) && !family.children.contains(parent)) {
      family.roots.push_back(parent);
      if (auto image = service.look_up(parent.hex(), service::Lookup::kId))
        family.records[parent] = std::move(image->record);
    }
    family.children[parent].push_back(entry.id);
  }
  return family;
}

uint64_t bytes_beyond(const store::Record& record, const store::Record* parent) {
  std::set<Digest> inherited;
  for (const store::LayerRef& layer : parent != nullptr ? parent->all_layers() : store::LayerList())
    inherited.insert(layer.digest);
  uint64_t total = 0;
  for (const store::LayerRef& layer : record.all_layers())
    total += inherited.contains(layer.digest) ? 0 : layer.size_bytes;
  return total;
}

std::string describe(Family& family, const store::RecordId& id) {
  const auto found = family.records.find(id);
  if (found == family.records.end()) return id.short_hex() + " (removed)";
  const store::Record& record = found->second;
  std::string text = id.short_hex();
  if (!family.names[id].empty()) text += " " + join(family.names[id], ",");
  if (!record.guest) return printable(fmt::format("{}  image {}", text, record.origin.source));
  const auto parent = family.records.find(record.guest->parent);
  const uint64_t added = bytes_beyond(record, parent != family.records.end() ? &parent->second : nullptr);
  return printable(
      fmt::format("{}  +{}  {}", text, format_size(added), cli::format_timestamp(record.origin.created)));
}

void draw(Family& family, const store::RecordId& root) {
  const auto id_of = [](const std::string& key) { return Digest::from_hex(key).value(); };
  cli::print_tree(
      root.hex(), [&](const std::string& key) { return describe(family, id_of(key)); },
      [&](const std::string& key) {
        std::vector<std::string> keys;
        for (const store::RecordId& child : family.children[id_of(key)]) keys.push_back(child.hex());
        return keys;
      });
}

int show_tree(const cli::Args& args) {
  const auto [snapshots, problems] = args.service().list_records(false);
  Family family = read_family(args.service(), snapshots);
  if (const auto ref = args.value("REF")) {
    store::Entry entry = args.service().resolve(*ref);
    family.roots = {entry.id};
    family.records[entry.id] = std::move(entry.record);
  }
  for (const store::RecordId& root : family.roots) draw(family, root);
  for (const std::string& problem : problems) cli::print_message(problem);
  return problems.empty() ? 0 : exit_status_of(ErrorCode::kDamaged);
}

}  // namespace

cli::Command tree_command() {
  return {
      .name = "tree",
      .summary = "Show which snapshot came from which, and what each adds",
      .example = "aenv-snap tree",
      .operands = {{"REF", "only this and what came from it", cli::Arity::kOptional, cli::complete_refs()}},
      .run = show_tree};
}

}  // namespace aenv::snap
