#include <ctime>

#include "base/json.h"
#include "base/text.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/stack.h"
#include "commands.h"
#include "guest/archive/planted_links.h"
#include "image/inspect/blame.h"
#include "image/inspect/compare.h"
#include "image/inspect/extract.h"
#include "operands.h"
#include "storage/store/verification.h"

namespace aenv::lsmt {
namespace {

using inspect::File;
using inspect::FileSystem;
using inspect::FileType;

const cli::Option kPathOption{"-p,--path", "PATH", "a file or directory on the disk; / by default"};
const cli::Option kRecursiveOption{"-R,--recursive", "", "everything under the directory"};
const cli::Option kDirectoryOption{"-d,--directory", "", "the directory itself, not its contents"};

// In the order of FileType.
constexpr std::array kTypeNames{"file",         "directory", "symlink", "character-device",
                                "block-device", "fifo",      "socket"};
constexpr std::string_view kTypeLetters = "-dlcbps";

std::string chosen_path(const cli::Args& args) { return args.value("path").value_or("/"); }

std::vector<File> chosen_files(const cli::Args& args, FileSystem& filesystem) {
  const File top = inspect::find(filesystem, chosen_path(args), inspect::Follow::kInnerLinks);
  return args.flag("directory") ? std::vector{top} : inspect::list(filesystem, top, args.flag("recursive"));
}

std::string mode_of(const inspect::Inode& inode) {
  std::string text(1, kTypeLetters[static_cast<size_t>(inode.type)]);
  for (unsigned who = 0; who < 3; ++who) {
    const uint32_t bits = inode.permissions >> (6 - 3 * who);
    const bool special = (inode.permissions & (04000U >> who)) != 0;
    text += "-r"[bits >> 2 & 1];
    text += "-w"[bits >> 1 & 1];
    text += (!special ? "-x" : who < 2 ? "Ss" : "Tt")[bits & 1];
  }
  return text;
}

std::string time_of(const inspect::Inode& inode) {
  std::tm parts{};
  std::array<char, 32> text{};
  ::gmtime_r(&inode.modified_seconds, &parts);
  std::strftime(text.data(), text.size(), "%F %T", &parts);
  return text.data();
}

bool is_device(const inspect::Inode& inode) {
  return inode.type == FileType::kCharacterDevice || inode.type == FileType::kBlockDevice;
}

Json json_of(FileSystem& filesystem, const File& file) {
  const inspect::Inode& inode = file.inode;
  Json json;
  json["path"] = file.path;
  json["type"] = kTypeNames[static_cast<size_t>(inode.type)];
  json["mode"] = fmt::format("{:04o}", inode.permissions);
  json["uid"] = inode.uid;
  json["gid"] = inode.gid;
  json["links"] = inode.links;
  json["inode"] = inode.number;
  json["size_bytes"] = inode.size_bytes;
  json["mtime"] = inode.modified_seconds;
  if (inode.type == FileType::kSymlink) json["target"] = filesystem.link_target(inode);
  if (is_device(inode)) json["device"] = {inode.device_major, inode.device_minor};
  for (const auto& [name, value] : filesystem.attributes(inode)) json["xattrs"][name] = encode_bytes(value);
  return json;
}

std::vector<std::string> row_of(FileSystem& filesystem, const File& file) {
  const inspect::Inode& inode = file.inode;
  return {mode_of(inode), fmt::format("{}:{}", inode.uid, inode.gid),
          is_device(inode) ? fmt::format("{},{}", inode.device_major, inode.device_minor)
                           : std::to_string(inode.size_bytes),
          time_of(inode),
          inode.type == FileType::kSymlink ? file.path + " -> " + filesystem.link_target(inode) : file.path};
}

int ls(const cli::Args& args) {
  const auto tree = open_tree(find_disks(args, args.values("STACK")));
  FileSystem& filesystem = *tree;
  const std::vector<File> files = chosen_files(args, filesystem);
  if (args.flag("json")) {
    cli::JsonListing listing;
    for (const File& file : files)
      listing.add(with_context(file.path, [&] { return json_of(filesystem, file); }));
    listing.finish();
  } else if (args.flag("quiet") || args.flag("null")) {
    for (const File& file : files)
      cli::print(args.flag("null") ? file.path + '\0' : printable(file.path) + '\n');
  } else {
    cli::Table table({"MODE", "OWNER", "SIZE", "MODIFIED (UTC)", "PATH"});
    for (const File& file : files)
      table.add(with_context(file.path, [&] { return row_of(filesystem, file); }));
    table.print();
  }
  return 0;
}

// Does for the disks of --copy what cli::verify_stack does for the root disk.
void verify_copies_under(const cli::Args& args, const File& top, const std::vector<MountedDisk>& disks) {
  std::vector<Digest> digests;
  for (size_t mount = 1; mount < disks.size(); ++mount) {
    if (mount != top.inode.mount && !disks[mount].path.starts_with(inspect::child_path(top.path, "")))
      continue;
    for (const inspect::InspectedLayer& layer : disks[mount].subject)
      digests.push_back(layer.recorded.value().digest);
  }
  if (!digests.empty()) store::verify_layers(args.store(), digests);
}

int get(const cli::Args& args) {
  if (!args.flag("path")) fail(ErrorCode::kUsage, "say which file with --path");
  cli::verify_stack(args, args.values("STACK"));
  const std::vector<MountedDisk> disks = find_disks(args, args.values("STACK"));
  const auto tree = open_tree(disks);
  FileSystem& filesystem = *tree;
  const File file = inspect::find(filesystem, chosen_path(args), inspect::Follow::kAllLinks);
  verify_copies_under(args, file, disks);
  std::optional<std::string> target = args.value("output");
  std::error_code ignored;
  if (target && std::filesystem::is_directory(*target, ignored) && file.path != "/") {
    target = Path(*target) / Path(file.path).filename();
  }
  if (target && *target != "-") guest::check_path_to_write(*target);
  if (file.is_directory()) {
    if (!target || *target == "-")
      fail(ErrorCode::kUsage, "{} is a directory; copy it with -o NEW-NAME", file.path);
    cli::TerminalProgress progress;
    inspect::copy_tree(filesystem, file, *target, progress);
    return 0;
  }
  if (file.inode.type != FileType::kFile)
    fail(ErrorCode::kUsage, "{} is a special file, which has no contents", file.path);
  Destination output(target, disks.front().subject);
  with_context(file.path, [&] {
    (output.is_file() ? inspect::copy_file : inspect::stream_file)(filesystem, file.inode, output.fd(),
                                                                   output.name());
  });
  output.commit(Durability::kCrash);
  return 0;
}

void fail_if_removed(FileSystem& filesystem, const std::vector<MountedDisk>& disks, const std::string& path) {
  const std::string absolute = (Path("/") / path).lexically_normal();
  auto mount = static_cast<inspect::MountNumber>(disks.size() - 1);
  while (mount > 0 && !absolute.starts_with(disks[mount].path + "/")) --mount;
  const std::string on_disk = mount == 0 ? path : absolute.substr(disks[mount].path.size());
  if (const auto remover = inspect::remover_of(filesystem.disk(mount).stack(), on_disk))
    fail(ErrorCode::kNotFound, "{}: was removed by layer {}", path,
         describe_layer(disks[mount].subject, *remover));
}

// Returns, for each file, the layer of its own disk that last wrote it.
std::vector<size_t> writers_on_their_disks(FileSystem& filesystem, const std::vector<MountedDisk>& disks,
                                           const std::vector<File>& files) {
  cli::TerminalProgress progress;
  std::vector<size_t> writers(files.size());
  for (inspect::MountNumber mount = 0; mount < disks.size(); ++mount) {
    std::vector<File> on_disk;
    for (const File& file : files) {
      if (file.inode.mount == mount)
        on_disk.push_back({file.path.substr(disks[mount].path.size()), file.inode});
    }
    if (on_disk.empty()) continue;
    const std::vector<size_t> found = inspect::last_writers(filesystem.disk(mount), on_disk, progress);
    for (size_t i = 0, next = 0; i < files.size(); ++i) {
      if (files[i].inode.mount == mount) writers[i] = found[next++];
    }
  }
  return writers;
}

int blame(const cli::Args& args) {
  const std::vector<MountedDisk> disks = find_disks(args, args.values("STACK"));
  const auto tree = open_tree(disks);
  FileSystem& filesystem = *tree;
  if (!inspect::try_find(filesystem, chosen_path(args), inspect::Follow::kInnerLinks))
    fail_if_removed(filesystem, disks, chosen_path(args));
  const std::vector<File> files = chosen_files(args, filesystem);
  const std::vector<size_t> writers = writers_on_their_disks(filesystem, disks, files);
  cli::JsonListing listing;
  cli::Table table({"LAYER", "ID", "PATH", "CREATED BY"});
  for (size_t i = 0; i < files.size(); ++i) {
    const inspect::InspectedLayer& inspected = disks[files[i].inode.mount].subject[writers[i]];
    if (!args.flag("json")) {
      table.add({std::to_string(writers[i]), inspected.label(), files[i].path, inspected.created_by()});
      continue;
    }
    listing.add({{"path", files[i].path},
                 {"layer", writers[i]},
                 {"digest", inspected.recorded ? Json(inspected.recorded->digest) : Json()},
                 {"snapshot", inspected.snapshot ? Json(inspected.snapshot->hex()) : Json()},
                 {"created_by", inspected.created_by()}});
  }
  args.flag("json") ? listing.finish() : table.print();
  return 0;
}

std::vector<std::string> names_of(const inspect::Differences& differences) {
  std::vector<std::string> names;
  for (const auto& [differs, name] : {std::pair{differences.type, "type"},
                                      {differences.content, "content"},
                                      {differences.mode, "mode"},
                                      {differences.owner, "owner"},
                                      {differences.attributes, "xattrs"},
                                      {differences.time, "mtime"}}) {
    if (differs) names.emplace_back(name);
  }
  return names;
}

int diff(const cli::Args& args) {
  std::vector<std::string> before = args.values("base");
  std::vector<std::string> after = args.values("STACK");
  if (before.empty()) {
    if (after.size() != 2)
      fail(ErrorCode::kUsage, "give two REFs, or one STACK and the other's layers with --base");
    before = {after[0]};
    after = {after[1]};
  }
  const auto old_tree = open_tree(find_disks(args, before));
  const auto new_tree = open_tree(find_disks(args, after));
  bool differ = false;
  cli::JsonListing listing;
  inspect::compare_trees(
      *old_tree, *new_tree, chosen_path(args), args.flag("times"), [&](const inspect::Change& change) {
        differ = true;
        const auto kind = static_cast<size_t>(change.kind);
        const std::vector<std::string> names = names_of(change.differences);
        if (args.flag("json")) {
          listing.add({{"path", change.file.path},
                       {"change", std::array{"added", "deleted", "modified"}[kind]},
                       {"type", kTypeNames[static_cast<size_t>(change.file.inode.type)]},
                       {"differences", names}});
        } else {
          cli::print_line(fmt::format("{}\t{}{}{}", "ADM"[kind], printable(change.file.path),
                                      names.empty() ? "" : "\t", join(names, ",")));
        }
      });
  if (args.flag("json")) listing.finish();
  return differ && args.flag("exit-code") ? 1 : 0;
}

}  // namespace

cli::Command ls_command() {
  return {.name = "ls",
          .summary = "List files on the disk",
          .example = "aenv-lsmt ls ready --path /usr/local -R",
          .operands = {stack_operand()},
          .options = {kPathOption,
                      kRecursiveOption,
                      kDirectoryOption,
                      {"-q,--quiet", "", "print paths only"},
                      {"-z,--null", "", "print exact paths only, each ended by a NUL"},
                      cli::kJsonOption},
          .run = ls};
}

cli::Command get_command() {
  return {
      .name = "get",
      .summary = "Copy a file or a directory out of the disk",
      .example = "aenv-lsmt get ready --path /etc/os-release\naenv-lsmt get ready --path /var/log -o logs",
      .operands = {stack_operand()},
      .options = {{"-p,--path", "PATH", "the file or directory on the disk"},
                  {"-o,--output", "FILE", "copy to this name, or into this folder, instead of stdout",
                   cli::kFiles}},
      .run = get};
}

cli::Command blame_command() {
  return {.name = "blame",
          .summary = "Show which layer, and which build step or snapshot, last wrote each file",
          .example = "aenv-lsmt blame ready --path /etc/passwd",
          .operands = {stack_operand()},
          .options = {kPathOption, kRecursiveOption, kDirectoryOption, cli::kJsonOption},
          .run = blame};
}

cli::Command diff_command() {
  return {.name = "diff",
          .summary = "List the files that were added (A), deleted (D) or modified (M) between two disks",
          .example =
              "aenv-lsmt diff yesterday today --path /etc --exit-code\n"
              "aenv-lsmt diff --base base.lsmt base.lsmt top.lsmt",
          .operands = {{"STACK", "the old REF and the new; or, with --base, the new stack",
                        cli::Arity::kOneOrMore, cli::complete_stack()}},
          .options = {kPathOption,
                      {"--base", "LAYER", "a layer of the old stack, bottom first if repeated; or one REF",
                       cli::complete_stack()},
                      {"--times", "", "count a changed modification time too"},
                      {"--exit-code", "", "exit 1 if anything differs"},
                      cli::kJsonOption},
          .run = diff};
}

}  // namespace aenv::lsmt
