#include "housekeeping.h"

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "image/kernel/import.h"
#include "image/lazy/control.h"
#include "image/lazy/dependence.h"
#include "image/lazy/inventory.h"
#include "storage/store/check.h"
#include "storage/store/collection.h"
#include "vm/ops/integrity.h"
#include "vm/ops/pool.h"
#include "vm/ops/removal.h"

namespace aenv {
namespace {

using Holder = store::Inventory::Holder;

std::string format_age(store::WallClock::time_point then) {
  const auto minutes =
      std::chrono::duration_cast<std::chrono::minutes>(store::WallClock::now() - then).count();
  if (minutes < 1) return "now";
  if (minutes < 120) return fmt::format("{}m ago", minutes);
  return minutes < 48 * 60 ? fmt::format("{}h ago", minutes / 60)
                           : fmt::format("{}d ago", minutes / (24 * 60));
}

struct Row {
  const Holder* holder;
  store::Footprint footprint;
  std::vector<std::string> names;
};

// Returns a row for each image, snapshot, VM and volume. Those whose removal would free the most come first.
std::vector<Row> rows_of(const store::Store& store, const store::Inventory& inventory) {
  store::NamesByRecord names = store::list_names(store);
  std::vector<Row> rows;
  for (const Holder& holder : inventory.holders) {
    if (!holder.is_record() && holder.kind != Holder::Kind::kVm && holder.kind != Holder::Kind::kVolume)
      continue;
    rows.push_back({&holder, store::footprint_of(inventory, holder)});
    if (holder.is_record()) rows.back().names = std::move(names[holder.record_id()]);
    if (holder.kind == Holder::Kind::kVolume) rows.back().names = {percent_decode(holder.id)};
  }
  std::ranges::stable_sort(rows, std::greater(),
                           [](const Row& row) { return row.footprint.exclusive_bytes; });
  return rows;
}

int df(const cli::Args& args) {
  const store::Inventory inventory = store::Inventory::take(args.store());
  const store::Usage usage = store::measure(args.store(), inventory);
  const std::vector<std::tuple<const char*, const char*, uint64_t>> totals{
      {"shared_layer_bytes", "shared layers", usage.shared_layer_bytes},
      {"exclusive_layer_bytes", "exclusive layers", usage.exclusive_layer_bytes},
      {"unused_layer_bytes", "unused layers", usage.unused_layer_bytes},
      {"record_bytes", "records", usage.record_bytes},
      {"vm_bytes", "VMs", usage.vm_bytes},
      {"cache_bytes", "caches", usage.cache_bytes},
      {"kernel_bytes", "kernels", usage.kernel_bytes},
      {"other_bytes", "other", usage.other_bytes},
      {"total_bytes", "total", usage.total_bytes()}};
  const std::vector<Row> rows = args.flag("summary") ? std::vector<Row>() : rows_of(args.store(), inventory);
  if (args.flag("json")) {
    Json json;
    for (const auto& [key, label, bytes] : totals) json[key] = bytes;
    if (!args.flag("summary")) json["items"] = Json::array();
    for (const Row& row : rows) {
      Json& item = json["items"].emplace_back();
      item["id"] = row.holder->id;
      item["kind"] = row.holder->kind_name();
      item["names"] = row.names;
      item["shared_bytes"] = row.footprint.shared_bytes;
      item["exclusive_bytes"] = row.footprint.exclusive_bytes;
      item["last_used"] = store::WallClock::to_time_t(row.holder->last_used);
    }
    cli::print_json(json);
    return 0;
  }
  if (!rows.empty()) {
    cli::Table table({"ID", "KIND", "NAMES", "EXCLUSIVE", "SHARED", "USED"});
    for (const Row& row : rows) {
      table.add({row.holder->id.substr(0, 12), row.holder->kind_name(), join(row.names, ","),
                 format_size(row.footprint.exclusive_bytes), format_size(row.footprint.shared_bytes),
                 row.holder->is_record() ? format_age(row.holder->last_used) : ""});
    }
    table.print();
    cli::print_line("");
  }
  for (const auto& [key, label, bytes] : totals)
    cli::print_line(fmt::format("{:<16} {:>10}", label, format_size(bytes)));
  return 0;
}

// If the state directory is still over --max-size, evicts the excess from the cached blocks of remote layers.
void shrink_block_cache(const store::Store& store, const store::CollectionPolicy& policy,
                        store::Collection& result) {
  const uint64_t excess = result.remaining_bytes - std::min(result.remaining_bytes, *policy.max_size_bytes);
  const uint64_t cached = excess > 0 ? lazy::cache_disk_bytes(store) : 0;
  if (cached == 0) return;
  uint64_t kept = cached - std::min(cached, excess);
  if (!policy.dry_run) {
    lazy::trim_cache(store, kept);
    kept = std::min(cached, lazy::cache_disk_bytes(store));
  }
  result.freed_bytes += cached - kept;
  result.remaining_bytes -= std::min(result.remaining_bytes, cached - kept);
}

// Removes abandoned VMs, expired VMs and pool clones that can no longer be used. Otherwise they would keep
// their layers from being collected until some other command removed them.
void remove_unwanted_vms(const store::Store& store) {
  cli::TerminalProgress progress;
  try {
    vm::remove_abandoned_vms(store, progress);
    vm::remove_overdue_vms(store, progress);
    vm::retire_useless_members(store);
  } catch (const Error& error) {
    progress.warn(error.what());
  }
}

int gc(const cli::Args& args) {
  store::CollectionPolicy policy{.dry_run = args.flag("dry-run")};
  if (const auto age = args.option("older-than")) policy.older_than = age->as(parse_duration);
  if (const auto size = args.option("max-size")) policy.max_size_bytes = size->as(parse_size);
  if (!policy.dry_run) remove_unwanted_vms(args.store());
  store::Collection result = store::collect(args.store(), policy);
  if (!policy.dry_run) lazy::resume_saving_all(args.store());
  if (policy.max_size_bytes) shrink_block_cache(args.store(), policy, result);

  Json removed = Json::array();
  for (const store::Collected& item : result.removed) {
    const char* kind =
        std::array{"image", "snapshot", "cache", "layer", "copy"}[static_cast<size_t>(item.kind)];
    if (args.flag("json")) {
      removed.push_back({{"kind", kind}, {"id", item.id.hex()}, {"bytes", item.bytes}});
    } else if (policy.dry_run || args.flag("verbose")) {
      cli::print_line(fmt::format("{} {}", kind, item.id.hex()));
    }
  }
  if (args.flag("json")) {
    cli::print_json({{"removed", std::move(removed)},
                     {"freed_bytes", result.freed_bytes},
                     {"remaining_bytes", result.remaining_bytes}});
  }
  cli::flush_output();
  if (!result.damaged_names.empty())
    fail(ErrorCode::kDamaged, "no image or snapshot was removed, since {}", result.damaged_names.front());
  if (!result.illegible.empty()) {
    cli::print_warning(fmt::format("no layer is removed while {} is damaged; see `aenv-store fsck`",
                                   result.illegible.begin()->native()));
  }
  if (result.remaining_bytes > policy.max_size_bytes.value_or(UINT64_MAX)) {
    cli::print_message(fmt::format(
        "{} is still over --max-size, and is named, in use or too recently used; see `aenv-store df`",
        format_size(result.remaining_bytes)));
  } else if (::isatty(STDERR_FILENO) != 0) {
    cli::print_message(fmt::format("{} {}, leaving {}", policy.dry_run ? "would free" : "freed",
                                   format_size(result.freed_bytes), format_size(result.remaining_bytes)));
  }
  return 0;
}

void print_problems(const store::CheckResult& result, bool repaired) {
  for (const store::Problem& problem : result.problems) {
    cli::print_line(printable(problem.message));
    for (const std::string& affected : problem.affects) cli::print_line("  affects " + printable(affected));
    if (!problem.action.empty()) cli::print_line("  " + printable(problem.action));
  }
  if (::isatty(STDERR_FILENO) == 0 || !result.problems.empty()) return;
  cli::print_message(
      fmt::format("{} records and {} layers are sound{}", result.records, result.layers,
                  result.debris.empty()
                      ? ""
                      : fmt::format("; {} {} pieces of debris", repaired ? "cleared" : "--repair would clear",
                                    result.debris.size())));
}

void print_problems_as_json(const store::CheckResult& result) {
  Json json{{"records", result.records},
            {"layers", result.layers},
            {"debris", Json::array()},
            {"problems", Json::array()}};
  for (const Path& path : result.debris) json["debris"].push_back(path.string());
  for (const store::Problem& problem : result.problems) {
    json["problems"].push_back({{"path", problem.path.string()},
                                {"message", problem.message},
                                {"affects", problem.affects},
                                {"action", problem.action.empty() ? Json() : Json(problem.action)},
                                {"solved", problem.solved}});
  }
  cli::print_json(json);
}

int fsck(const cli::Args& args) {
  const auto layers_of_vm = [&](const std::string& name) {
    const auto id = vm::VmId::parse(name);
    const auto vm = id ? vm::VmFolder(args.store(), *id).observe() : std::nullopt;
    return vm ? vm::published_of(vm->checkpoint.all_layers()) : store::LayerList();
  };
  const store::CheckOptions options{!args.flag("quick"), args.flag("repair"), layers_of_vm};
  store::CheckResult result = [&] {
    cli::TerminalProgress progress;
    return store::check(args.store(), options, progress);
  }();
  for (store::Problem& problem : vm::find_vm_damage(args.store(), options.read_layers)) {
    if (std::ranges::count(result.problems, problem.path, &store::Problem::path) == 0)
      result.problems.push_back(std::move(problem));
  }
  if (options.read_layers) {
    for (const auto& [folder, message] : kernel::find_damage(args.store()))
      result.problems.push_back({folder, message});
  }
  args.flag("json") ? print_problems_as_json(result) : print_problems(result, options.repair);

  const auto left = std::ranges::count(result.problems, false, &store::Problem::solved);
  if (left == 0) return 0;
  fail(ErrorCode::kDamaged, "{} problem{} in {}; {}pull or make again what is affected, or remove it", left,
       left == 1 ? "" : "s", args.store().root().native(), options.repair ? "" : "run with --repair, then ");
}

}  // namespace

cli::Command df_command() {
  return {.name = "df",
          .summary = "Show the space that each image, snapshot and VM shares, and has to itself",
          .example = "aenv-store df --summary --json | jq .total_bytes",
          .options = {{"-s,--summary", "", "show the totals only"}, cli::kJsonOption},
          .run = df};
}

cli::Command gc_command() {
  return {.name = "gc",
          .summary = "Remove what has no name, no VM that needs it and no recent use",
          .example = "aenv-store gc --older-than 7d\naenv-store gc --max-size 20G --dry-run",
          .options = {{"--older-than", "DURATION",
                       "spare what was used more recently; by default 1h, or 14d if it was made by hand"},
                      {"--max-size", "SIZE", "remove only until the state directory is this small"},
                      {"--dry-run", "", "print what would go, and change nothing"},
                      {"-v,--verbose", "", "print what goes"},
                      cli::kJsonOption},
          .run = gc};
}

cli::Command fsck_command() {
  return {.name = "fsck",
          .summary = "Check names, records, layers and VMs, and say what any damage affects",
          .example = "aenv-store fsck || aenv-store fsck --repair",
          .options = {{"--repair", "",
                       "clear debris, and set damaged files aside so that they can be made again"},
                      {"--quick", "", "check that layers are there, without reading them"},
                      cli::kJsonOption},
          .run = fsck};
}

}  // namespace aenv
