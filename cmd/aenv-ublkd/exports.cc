#include "base/json.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/stack.h"
#include "commands.h"
#include "storage/block/client.h"
#include "storage/block/upper_folder.h"
#include "storage/layer/writer.h"
#include "storage/store/workspace.h"

namespace aenv::ublkd {
namespace {

using block::Transport;

bool same_file(const Path& a, const Path& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(a, b, ignored);
}

// Refuses an --upper folder that already holds a disk over other layers than `layers`, because the daemon
// would serve that disk and ignore `layers`. Also refuses a folder with no disk if `layers` is empty.
void check_reuse(const Path& upper, const std::vector<Path>& layers) {
  const std::optional<std::vector<Path>> base = block::UpperFolder::base_layers(upper);
  if (!base && layers.empty())
    fail(ErrorCode::kNotFound, "{} holds no disk; name a STACK for one", upper.native());
  if (base && !layers.empty() &&
      !std::equal(base->begin(), base->end(), layers.begin(), layers.end(), same_file)) {
    fail(ErrorCode::kUsage, "{} holds a disk over other layers; leave out the STACK to serve that",
         upper.native());
  }
}

Transport transport_of(const cli::Args& args, block::Use use) {
  if (const auto chosen = args.option("transport")) {
    const Transport transport = chosen->as(block::parse_transport);
    if (const auto reason = block::why_unavailable(transport)) fail(ErrorCode::kFailed, "{}", *reason);
    return transport;
  }
  if (use == block::Use::kMemory) return *block::choose_transport({Transport::kFuse, Transport::kNbd});
  return *block::choose_transport({Transport::kUblk, Transport::kNbd});
}

int add(const cli::Args& args) {
  block::ExportRequest request{.upper_folder = args.value("upper"),
                               .use = args.flag("memory") ? block::Use::kMemory : block::Use::kDisk,
                               .private_upper = args.flag("rw") && !args.flag("upper")};
  if (request.upper_folder == Path()) fail(ErrorCode::kUsage, "the name given to --upper is empty");
  if (args.values("STACK").empty() && !request.upper_folder)
    fail(ErrorCode::kUsage, "STACK is missing; see --help");
  if (const auto size = args.option("size")) request.size_bytes = size->as(parse_size);
  request.transport = transport_of(args, request.use);
  if (const auto words = args.values("STACK"); !words.empty()) {
    cli::verify_stack(args, words);
    request.layers = cli::resolve_stack(args, words).paths;
  }
  if (request.upper_folder) check_reuse(*request.upper_folder, request.layers);
  cli::print_line(block::Client(args.store()).add(request).location);
  return 0;
}

// An export's JSON for --json. The daemon's messages escape paths, but people and scripts expect them
// unescaped.
Json to_output(const block::ExportInfo& info) {
  Json json = info;
  if (info.upper_folder) json["upper_folder"] = info.upper_folder->native();
  json["layers"] = std::vector<std::string>(info.layers.begin(), info.layers.end());
  return json;
}

std::string mode_of(const block::ExportInfo& info) {
  if (info.use == block::Use::kMemory) return "memory";
  return info.writable ? "rw" : "ro";
}

int list(const cli::Args& args) {
  const std::vector<block::ExportInfo> exports = block::Client(args.store()).list();
  if (args.flag("json")) {
    Json json = Json::array();
    for (const block::ExportInfo& info : exports) {
      json.push_back(to_output(info));
      json.back().erase("layers");
    }
    cli::print_json(json);
  } else if (args.flag("quiet")) {
    for (const block::ExportInfo& info : exports) cli::print_line(info.id);
  } else {
    cli::Table table({"ID", "STATE", "MODE", "SIZE", "LAYERS", "REFS", "LOCATION"});
    for (const block::ExportInfo& info : exports) {
      table.add({info.id, std::string(to_string(info.state)), mode_of(info), format_size(info.size_bytes),
                 std::to_string(info.layer_count), std::to_string(info.references), info.location});
    }
    table.print();
  }
  return 0;
}

int stat(const cli::Args& args) {
  const block::ExportInfo info = block::Client(args.store()).stat(args.operand("EXPORT"));
  if (args.flag("json")) {
    cli::print_json(to_output(info));
    return 0;
  }
  const auto show = [](std::string_view label, std::string_view value) {
    cli::print_line(fmt::format("{:<11}{}", label, printable(value)));
  };
  const block::ExportCounters& counted = info.counters;
  show("id", info.id);
  show("location", info.location);
  show("state", std::string(to_string(info.state)) + (info.failure.empty() ? "" : ": " + info.failure));
  show("mode", mode_of(info));
  show("size", format_size(info.size_bytes));
  show("references", std::to_string(info.references));
  for (const pid_t holder : info.holders) show("holder", fmt::format("process {}", holder));
  for (const Path& layer : info.layers) show("layer", layer.native());
  if (info.upper_folder) {
    show("upper", fmt::format("{} in {}", format_size(info.upper_bytes), info.upper_folder->native()));
  }
  show("reads", fmt::format("{} ({})", counted.reads, format_size(counted.read_bytes)));
  if (counted.zero_copy_reads > 0) show("zero-copy", fmt::format("{} reads", counted.zero_copy_reads));
  show("writes", fmt::format("{} ({})", counted.writes, format_size(counted.written_bytes)));
  show("discards", std::to_string(counted.discards));
  show("flushes", std::to_string(counted.flushes));
  show("errors", std::to_string(counted.errors));
  return 0;
}

// The output is checked before the upper is cut, because a cut cannot be undone.
void check_output(const Path& output) {
  if (output.empty() || output == "-") fail(ErrorCode::kUsage, "--output needs the name of a new file");
  if (path_exists(output)) fail(ErrorCode::kUsage, "{} exists; name a new file", output.native());
  if (::access(std::filesystem::absolute(output).parent_path().c_str(), W_OK) != 0) {
    fail_errno("creating {}", output.native());
  }
}

// Cuts the export's upper and seals it as `cut`. Returns the path of a link to that layer, or a copy of it,
// in `scratch`. An empty upper gives an empty layer, so that a script always has a layer to add to its stack.
Path seal(const block::Client& client, const block::ExportInfo& info, const Path& cut, const Path& scratch) {
  Path layer = scratch / "layer";
  if (client.restack(info.id, cut)) {
    client.flush(info.id);
    link_or_copy(cut, layer);
  } else {
    const UniqueFd fd = open_file(layer, O_WRONLY | O_CREAT | O_EXCL);
    layer::LayerWriter(fd.get(), layer, {.virtual_size_bytes = info.size_bytes}).seal();
  }
  return layer;
}

int restack(const cli::Args& args) {
  const block::Client client(args.store());
  const block::ExportInfo info = client.stat(args.operand("EXPORT"));
  if (!info.upper_folder)
    fail(ErrorCode::kUsage, "{} is read-only; add it with --rw", args.operand("EXPORT"));
  if (!info.holders.empty()) {
    fail(ErrorCode::kUsage,
         "{} belongs to a VM, whose snapshots would miss the layer; use `aenv-snap create`",
         args.operand("EXPORT"));
  }
  const std::optional<Path> output = args.value("output");
  // The daemon seals the layer under this hidden name, on the upper's filesystem. The file is removed only
  // after the layer's path has been printed, and while it exists the daemon answers another restack with the
  // same layer. So if this command fails after the cut, running it again delivers that layer.
  const Path cut = *info.upper_folder / block::kPendingCut;
  // The lock keeps two restacks of one export from both delivering that layer.
  const FileLock lock = FileLock::acquire(*info.upper_folder / ".cut.lock", LockMode::kExclusive);
  std::error_code ignored;
  const bool is_delivered = output && std::filesystem::equivalent(cut, *output, ignored);
  if (output && !is_delivered) check_output(*output);
  if (path_exists(cut) && info.upper_bytes > 0)
    cli::print_message("warning: this finishes an earlier restack; what was written since goes in the next");

  // Flush the block device's page cache, so that the layer includes writes that are still cached.
  if (info.transport == Transport::kUblk && info.state == block::ExportState::kLive) sync_path(info.location);

  store::Workspace workspace(args.store());
  const Path layer = seal(client, info, cut, workspace.folder());
  try {
    if (output) {
      // Only the owner may read the file, because it holds a guest's files.
      std::filesystem::permissions(layer, std::filesystem::perms{0600});
      sync_path(layer);
      if (!is_delivered && !link_or_copy(layer, *output))
        fail(ErrorCode::kFailed, "{} exists", output->native());
      sync_path(std::filesystem::absolute(*output).parent_path());
      cli::print_line(output->native());
    } else {
      cli::TerminalProgress progress;
      const store::NewLayer sealed{layer, sha256_file(layer, progress)};
      workspace.publish_layers({&sealed, 1});
      cli::print_line(args.store().layer_path(sealed.digest).native());
    }
    cli::flush_output();
  } catch (const Error& error) {
    fail(error.code(), "{}; the layer is sealed, and the next restack gives it", error.what());
  }
  remove_tree(cut);
  sync_path(*info.upper_folder);
  return 0;
}

int resize(const cli::Args& args) {
  block::Client(args.store()).resize(args.operand("EXPORT"), parse_size(args.operand("SIZE")));
  return 0;
}

int remove(const cli::Args& args) {
  int status = 0;
  for (const std::string& word : args.values("EXPORT")) {
    try {
      block::Client(args.store()).remove(word, args.flag("force"));
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kNotFound && args.flag("force")) continue;
      cli::print_message(error.what());
      status = exit_status_of(error.code());
    }
  }
  return status;
}

cli::Operand export_operand(cli::Arity arity = cli::Arity::kOne) {
  const auto ids = [](const store::Store& store) {
    std::vector<std::string> words;
    for (const block::ExportInfo& info : block::Client(store).list()) words.push_back(info.id);
    return words;
  };
  return {"EXPORT", "what `add` printed, an ID or its first 4 or more digits", arity, {.from_store = ids}};
}

}  // namespace

std::vector<cli::Command> export_commands() {
  return {
      {.name = "add",
       .summary = "Serve a stack, and print its device, file or URI",
       .example = "disk=$(aenv-ublkd add python --rw)\naenv-ublkd add base.lsmt top.lsmt --transport fuse",
       .operands = {{"STACK", "an image or snapshot, or layer files, bottom first", cli::Arity::kAny,
                     cli::complete_stack()}},
       .options = {{"--rw", "", "writable; what is not restacked goes with the export"},
                   {"--upper", "DIR", "writable, with the writes kept in DIR, where a later add finds them",
                    cli::kFiles},
                   {"--size", "SIZE", "make a new writable disk larger than its layers"},
                   {"--memory", "", "a snapshot's memory instead of its disk"},
                   {"--transport",
                    "KIND",
                    "ublk, fuse or nbd (default: ublk where it works, else nbd)",
                    {.words = {"ublk", "fuse", "nbd"}}}},
       .run = add},
      {.name = "ls",
       .summary = "List the exports",
       .example = "aenv-ublkd ls",
       .options = cli::kListingOptions,
       .run = list},
      {.name = "stat",
       .summary = "Show an export's layers, users and counters",
       .example = "aenv-ublkd stat \"$disk\" --json | jq .counters",
       .operands = {export_operand()},
       .options = {cli::kJsonOption},
       .run = stat},
      {.name = "restack",
       .summary = "Seal what has been written as a layer, and print its path",
       .example = "layer=$(aenv-ublkd restack \"$disk\")",
       .operands = {export_operand()},
       .options = {{"-o,--output", "FILE", "name the layer FILE instead of putting it in the store",
                    cli::kFiles}},
       .run = restack},
      {.name = "resize",
       .summary = "Grow a writable export",
       .example = "aenv-ublkd resize \"$disk\" 100G",
       .operands = {export_operand(), {"SIZE", "the new size"}},
       .run = resize},
      {.name = "rm",
       .summary = "Give up a reference to each export, which ends with its last",
       .example = "aenv-ublkd rm \"$disk\"",
       .operands = {export_operand(cli::Arity::kOneOrMore)},
       .options = {{"-f,--force", "", "end it whoever uses it; a missing one is no error"}},
       .run = remove}};
}

}  // namespace aenv::ublkd
