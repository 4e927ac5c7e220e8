#include <map>
#include <set>

#include "base/json.h"
#include "base/units.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "commands.h"
#include "image/lazy/control.h"
#include "image/lazy/dependence.h"
#include "image/lazy/download.h"
#include "image/lazy/inventory.h"
#include "image/lazy/trace.h"
#include "image/repo/location.h"
#include "storage/store/catalog.h"

namespace aenv::cache_command {
namespace {

std::vector<Digest> chosen_layers(const cli::Args& args) {
  std::vector<Digest> layers;
  if (const auto ref = args.value("REF")) {
    for (const store::LayerRef& layer : store::resolve(args.store(), *ref).record.all_layers()) {
      if (std::find(layers.begin(), layers.end(), layer.digest) == layers.end())
        layers.push_back(layer.digest);
    }
    return layers;
  }
  for (const std::string& name : list_directory(args.store().layers())) {
    if (const auto digest = Digest::from_hex(name)) layers.push_back(*digest);
  }
  return layers;
}

const char* state_of(const lazy::RemoteLayerState& layer) {
  if (layer.verdict == cache::Verdict::kBad) return "damaged";
  if (layer.cached_bytes < layer.stub.blob_size_bytes) return layer.cached_bytes == 0 ? "remote" : "partial";
  return layer.verdict == cache::Verdict::kGood ? "verified" : "complete";
}

std::string summarize(const std::vector<lazy::SavedItem>& items) {
  constexpr size_t kShortIdDigits = 12;
  if (items.empty()) return "";
  const lazy::SavedItem& first = items.front();
  return fmt::format("{} {}{}", first.kind,
                     first.kind == "volume" ? first.id : first.id.substr(0, kShortIdDigits),
                     items.size() > 1 ? fmt::format(" and {} more", items.size() - 1) : "");
}

int list(const cli::Args& args) {
  cli::Table table({"LAYER", "SIZE", "CACHED", "STATE", "SOURCE", "NEEDED BY"});
  std::map<Digest, std::vector<lazy::SavedItem>> needed_by;
  for (lazy::NeededLayer& layer : lazy::find_needed_layers(args.store()))
    needed_by[layer.stub.layer] = std::move(layer.needed_by);
  cli::JsonListing listing;
  int status = 0;
  for (const Digest& digest : chosen_layers(args)) {
    try {
      const std::optional<lazy::RemoteLayerState> layer = lazy::find_remote_layer(args.store(), digest);
      if (!layer) continue;
      std::vector<std::string> sources;
      for (const cache::BlobSource& source : layer->stub.sources) {
        sources.push_back(repo::Location::decode(source.location).to_string());
      }
      Json items = Json::array();
      for (const lazy::SavedItem& item : needed_by[digest])
        items.push_back({{"kind", item.kind}, {"id", item.id}});
      if (args.flag("json")) {
        listing.add({{"id", digest},
                     {"blob", layer->stub.blob},
                     {"blob_size_bytes", layer->stub.blob_size_bytes},
                     {"cached_bytes", layer->cached_bytes},
                     {"state", state_of(*layer)},
                     {"sources", sources},
                     {"needed_by", items}});
      } else if (args.flag("quiet")) {
        cli::print_line(digest.to_string());
      } else {
        table.add({digest.short_hex(), format_size(layer->stub.blob_size_bytes),
                   format_size(layer->cached_bytes), state_of(*layer), sources.front(),
                   summarize(needed_by[digest])});
      }
    } catch (const Error& error) {
      cli::print_message(error.what());
      status = exit_status_of(error.code());
    }
  }
  if (args.flag("json")) {
    listing.finish();
  } else if (!args.flag("quiet")) {
    table.print();
  }
  return status;
}

int fetch(const cli::Args& args) {
  store::LayerList layers;
  for (const std::string& ref : args.values("REF")) {
    const store::LayerList more = store::resolve(args.store(), ref).record.all_layers();
    layers.insert(layers.end(), more.begin(), more.end());
  }
  cli::TerminalProgress progress;
  lazy::download_layers(args.store(), layers, progress);
  return 0;
}

int warm(const cli::Args& args) {
  for (const std::string& ref : args.values("REF")) {
    const store::RecordId id = store::resolve(args.store(), ref).id;
    with_context(ref, [&] { lazy::begin_start(args.store(), id, lazy::StartMode::kWarm); });
  }
  return 0;
}

int record(const cli::Args& args) {
  const store::Entry entry = store::resolve(args.store(), args.operand("REF"));
  const store::LayerList layers = entry.record.all_layers();
  if (std::none_of(layers.begin(), layers.end(), [&](const store::LayerRef& layer) {
        return cache::is_stub(args.store().layer_path(layer.digest));
      })) {
    fail(
        ErrorCode::kFailed,
        "{} has no remote layers, and only their reads are recorded; push it, and pull it into another state "
        "directory",
        args.operand("REF"));
  }
  lazy::begin_start(args.store(), entry.id, lazy::StartMode::kRecord);
  return 0;
}

void print_trace(const cli::Args& args, const lazy::Trace& trace) {
  cli::JsonListing listing;
  cli::Table table({"LAYER", "OFFSET", "LENGTH"});
  for (const lazy::TracedRead& read : trace) {
    if (args.flag("json")) {
      listing.add({{"layer", read.layer},
                   {"offset_bytes", read.range.offset_bytes},
                   {"length_bytes", read.range.length_bytes}});
    } else {
      table.add({std::to_string(read.layer), std::to_string(read.range.offset_bytes),
                 std::to_string(read.range.length_bytes)});
    }
  }
  args.flag("json") ? listing.finish() : table.print();
}

int trace(const cli::Args& args) {
  const std::set<std::string> actions{"json", "output", "import", "forget"};
  if (std::count_if(actions.begin(), actions.end(), [&](const std::string& key) { return args.flag(key); }) >
      1) {
    fail(ErrorCode::kUsage, "give only one of --json, --output, --import and --forget");
  }
  const store::Store& store = args.store();
  const store::RecordId id = store::resolve(store, args.operand("REF")).id;
  const std::optional<std::string> bytes = lazy::load_trace(store, id);
  if (const auto file = args.value("import")) {
    const std::string imported = *file == "-" ? read_to_end(STDIN_FILENO, "stdin", lazy::kMaxTraceBytes)
                                              : read_file(*file, lazy::kMaxTraceBytes);
    with_context(*file, [&] { lazy::save_trace(store, id, imported); });
  } else if (args.flag("forget")) {
    remove_tree(lazy::trace_path(store, id));
  } else if (!bytes) {
    fail(ErrorCode::kNotFound, "{} has no trace; starting it while its layers are remote records one",
         args.operand("REF"));
  } else if (const auto output = args.value("output")) {
    *output == "-" ? cli::print(*bytes) : write_file_atomically(*output, *bytes);
  } else {
    print_trace(args, lazy::decode_trace(*bytes));
  }
  return 0;
}

cli::Operand ref_operand(cli::Arity arity) {
  return {"REF", "an image or snapshot", arity, cli::complete_refs()};
}

}  // namespace

std::vector<cli::Command> layer_commands() {
  return {
      {.name = "ls",
       .summary = "List remote layers, how much of each is cached, and what needs it",
       .example = "aenv-cache ls python",
       .operands = {ref_operand(cli::Arity::kOptional)},
       .options = cli::kListingOptions,
       .run = list},
      {.name = "fetch",
       .summary = "Download remote layers for good, so that their source is no longer needed",
       .example = "aenv-cache fetch python",
       .operands = {ref_operand(cli::Arity::kOneOrMore)},
       .run = fetch},
      {.name = "warm",
       .summary = "Fetch into the cache what a start is known to read",
       .example = "aenv-cache warm python",
       .operands = {ref_operand(cli::Arity::kOneOrMore)},
       .run = warm},
      {.name = "record",
       .summary = "Begin recording a new trace",
       .example = "aenv-cache record python\naenv run python -- python3 -c 'import json'\n"
                  "aenv-push python docker://registry.example/python",
       .operands = {ref_operand(cli::Arity::kOne)},
       .run = record},
      {.name = "trace",
       .summary = "Show, export, import or forget a trace",
       .example = "aenv-cache trace python -o python.trace",
       .operands = {ref_operand(cli::Arity::kOne)},
       .options = {cli::kJsonOption,
                   {"-o,--output", "FILE", "write it to FILE, in overlaybd's format", cli::kFiles},
                   {"--import", "FILE", "replace it with the one in FILE", cli::kFiles},
                   {"--forget", "", "remove it, so that the next start records another"}},
       .run = trace},
  };
}

}  // namespace aenv::cache_command
