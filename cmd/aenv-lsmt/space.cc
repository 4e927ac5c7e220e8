#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "commands.h"
#include "image/inspect/block_use.h"
#include "operands.h"

namespace aenv::lsmt {
namespace {

using inspect::FileUsage;

// The space in a layer that the listed files do not account for: the other files, and what belongs to no
// file.
struct Remainder {
  size_t file_count = 0;
  FileUsage files;
  FileUsage overhead;
};

// Keeps the first `max` files, and returns the totals of the rest.
Remainder cut_files(inspect::LayerUsage& usage, size_t max) {
  Remainder rest{.overhead = usage.total};
  for (size_t i = 0; i < usage.files.size(); ++i) {
    const FileUsage& file = usage.files[i];
    rest.overhead.bytes -= std::min(rest.overhead.bytes, file.bytes);
    rest.overhead.hidden_bytes -= std::min(rest.overhead.hidden_bytes, file.hidden_bytes);
    if (i < max) continue;
    ++rest.file_count;
    rest.files.bytes += file.bytes;
    rest.files.hidden_bytes += file.hidden_bytes;
  }
  usage.files.resize(usage.files.size() - rest.file_count);
  return rest;
}

Json space_json(const FileUsage& share) {
  Json json{{"bytes", share.bytes}, {"hidden_bytes", share.hidden_bytes}};
  if (!share.path.empty()) json["path"] = share.path;
  return json;
}

int du(const cli::Args& args) {
  const auto top = args.option("top");
  const size_t max =
      top ? top->as([](std::string_view text) { return parse_count(text, 0, UINT32_MAX); }) : 10;
  const inspect::Subject subject = find_subject(args);
  inspect::FileSystem filesystem(inspect::open_stack(subject));
  std::vector<inspect::LayerUsage> usages = [&] {
    cli::TerminalProgress progress;
    return inspect::usage_by_layer(filesystem, progress);
  }();

  Json layers = Json::array();
  cli::Table table({"SIZE", "HIDDEN", "WHAT"});
  const auto add_row = [&](const FileUsage& share, const std::string& what) {
    table.add(
        {format_size(share.bytes), share.hidden_bytes > 0 ? format_size(share.hidden_bytes) : "", what});
  };
  for (size_t index = 0; index < usages.size(); ++index) {
    inspect::LayerUsage& usage = usages[index];
    const Remainder rest = cut_files(usage, max);
    Json& json = layers.emplace_back(space_json(usage.total));
    json["layer"] = index;
    json["digest"] = subject[index].recorded ? Json(subject[index].recorded->digest) : Json();
    json["created_by"] = subject[index].created_by();
    json["files"] = Json::array();
    json["other_files"] = space_json(rest.files);
    json["overhead"] = space_json(rest.overhead);
    add_row(usage.total, "Layer " + describe_layer(subject, index));
    for (const FileUsage& file : usage.files) {
      json["files"].push_back(space_json(file));
      add_row(file, "  " + file.path);
    }
    if (rest.file_count > 0) add_row(rest.files, fmt::format("  ({} more)", rest.file_count));
    if (rest.overhead.bytes > 0) add_row(rest.overhead, "  (inodes, journal, freed blocks)");
  }
  args.flag("json") ? cli::print_json(layers) : table.print();
  return 0;
}

// In the order of BlockUse::Role.
constexpr std::array kRoleNames{"data", "inode", "overhead", "structure"};

class OwnerPrinter {
 public:
  OwnerPrinter(const layer::Stack& stack, bool json) : stack_(stack), json_(json) {}

  // Adds a row for each layer that the range lies in. A null use means that the range is unused.
  void add(layer::ByteRange range, const inspect::BlockUse* use) {
    layer::for_each_run(
        stack_.index(), range.offset_bytes, range.length_bytes, [&](const layer::ByteRun& run) {
          const bool is_data = use != nullptr && use->role == inspect::BlockUse::Role::kData;
          const uint64_t in_file =
              is_data ? use->file_offset_bytes + run.offset_bytes - range.offset_bytes : 0;
          const char* role = use != nullptr ? kRoleNames[static_cast<size_t>(use->role)] : "unused";
          if (!json_) {
            table_.add({std::to_string(run.offset_bytes), std::to_string(run.length_bytes),
                        run.extent != nullptr ? std::to_string(run.extent->layer) : "", role,
                        is_data ? std::to_string(in_file) : "", use != nullptr ? use->name : ""});
            return;
          }
          Json json{{"offset_bytes", run.offset_bytes}, {"length_bytes", run.length_bytes}, {"use", role}};
          json["layer"] = run.extent != nullptr ? Json(run.extent->layer) : Json();
          if (use != nullptr)
            json[use->role == inspect::BlockUse::Role::kStructure ? "structure" : "path"] = use->name;
          if (is_data) json["file_offset_bytes"] = in_file;
          listing_.add(json);
        });
  }

  void finish() { json_ ? listing_.finish() : table_.print(); }

 private:
  const layer::Stack& stack_;
  bool json_;
  cli::JsonListing listing_;
  cli::Table table_{{"OFFSET", "LENGTH", "LAYER", "USE", "IN FILE", "OWNER"}};
};

int owner(const cli::Args& args) {
  if (args.flag("sector") == args.flag("offset")) fail(ErrorCode::kUsage, "give either --sector or --offset");
  inspect::FileSystem filesystem(inspect::open_stack(find_subject(args)));
  const layer::ByteRange range =
      chosen_range(args, filesystem.stack().size_bytes(), args.flag("sector") ? layer::kSectorBytes : 1);
  const auto uses = inspect::find_block_uses(
      filesystem, {range},
      [](const std::string&, inspect::InodeNumber, const Error& error) { cli::print_message(error.what()); });
  OwnerPrinter printer(filesystem.stack(), args.flag("json"));
  uint64_t claimed_to = range.offset_bytes;
  for (const inspect::BlockUse& use : uses) {
    if (claimed_to < use.disk.offset_bytes)
      printer.add({claimed_to, use.disk.offset_bytes - claimed_to}, nullptr);
    printer.add(use.disk, &use);
    claimed_to = std::max(claimed_to, use.disk.end_bytes());
  }
  printer.add({claimed_to, range.end_bytes() - claimed_to}, nullptr);
  printer.finish();
  return 0;
}

}  // namespace

cli::Command du_command() {
  return {.name = "du",
          .summary = "Show which files make each layer large, and how much of it higher layers hide",
          .example = "aenv-lsmt du ready --top 3",
          .operands = {stack_operand()},
          .options = {{"--top", "N", "show this many files for each layer; 10 by default"}, cli::kJsonOption},
          .run = du};
}

cli::Command owner_command() {
  return {.name = "owner",
          .summary = "Show which file, and which layer, a sector belongs to",
          .example = "aenv-lsmt owner ready --sector 270336",
          .operands = {stack_operand()},
          .options = {{"--sector", "N", "a sector of 512 bytes, as kernel messages give it"},
                      {"--offset", "SIZE", "a byte instead"},
                      {"--length", "SIZE", "this many bytes from there"},
                      cli::kJsonOption},
          .run = owner};
}

}  // namespace aenv::lsmt
