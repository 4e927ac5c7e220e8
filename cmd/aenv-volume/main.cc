#include <set>

#include "base/codec.h"
#include "base/damage.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/vm_options.h"
#include "image/ext4/empty_disk.h"
#include "image/ext4/format.h"
#include "image/oci/pull.h"
#include "vm/ops/disk_layout.h"
#include "vm/ops/removal.h"
#include "vm/ops/volume_use.h"
#include "vm/ops/volumes.h"

namespace {

using namespace aenv;

int create(const cli::Args& args) {
  store::Volume volume{.name = args.operand("NAME"), .labels = cli::parse_labels(args)};
  store::check_volume_name(volume.name);
  const auto size = args.option("size");
  if (size && args.flag("from")) fail(ErrorCode::kUsage, "give --size or --from, not both");
  store::Workspace workspace(args.store());
  if (const auto ref = args.value("from")) {
    const store::Record record = store::resolve(args.store(), *ref).record;
    cli::TerminalProgress progress;
    vm::warn_of_copies_left(record, progress);
    workspace.lease_layers(record.disk);
    volume.size_bytes = record.disk_size_bytes;
    volume.layers = record.disk;
  } else {
    volume.size_bytes = size ? size->as(image::parse_disk_size) : image::kDefaultDiskBytes;
    volume.layers = {image::make_empty_disk(workspace, volume.size_bytes)};
    volume.layers.front().created_by = store::kEmptyVolumeMark;
  }
  if (!store::add_volume(args.store(), volume) && !args.flag("if-missing"))
    fail(ErrorCode::kFailed, "there is already a volume '{}'; --if-missing accepts that", volume.name);
  cli::print_line(volume.name);
  return 0;
}

int clone_volume(const cli::Args& args) {
  {
    cli::TerminalProgress progress;
    vm::clone_volume(args.store(), args.operand("SOURCE"), args.operand("NAME"), cli::parse_labels(args),
                     progress);
  }
  cli::print_line(args.operand("NAME"));
  return 0;
}

std::vector<store::Volume> filtered_volumes(const cli::Args& args) {
  const store::Filter filter = cli::parse_filter(args);
  std::vector<store::Volume> volumes;
  for (const std::string& name : store::list_volume_names(args.store())) {
    try {
      auto volume = store::find_volume(args.store(), name);
      if (volume && filter.admits(name, volume->labels)) volumes.push_back(std::move(*volume));
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
      cli::print_warning(error.what());
    }
  }
  return volumes;
}

// One item of `ls --json`.
struct ListedVolume {
  store::Volume volume;
  uint64_t stored_bytes = 0;
  std::vector<std::string> layer_paths;
  std::optional<std::string> writer;  // the ID of a VM
  std::vector<std::string> readers;
};

void serialize(Codec& codec, ListedVolume& listed) {
  codec.required("name", listed.volume.name);
  codec.required("created", listed.volume.created);
  codec.required("labels", listed.volume.labels);
  codec.required("size_bytes", listed.volume.size_bytes);
  codec.required("stored_bytes", listed.stored_bytes);
  codec.required("layers", listed.layer_paths);
  codec.defaulted("writer", listed.writer);
  codec.required("readers", listed.readers);
}

int list(const cli::Args& args) {
  auto users = vm::find_volume_users(args.store());
  cli::JsonListing listing;
  cli::Table table({"NAME", "SIZE", "STORED", "USED BY", "CREATED (UTC)", "LABELS"});
  for (const store::Volume& volume : filtered_volumes(args)) {
    ListedVolume listed{.volume = volume};
    for (const store::LayerRef& layer : volume.layers) {
      listed.stored_bytes += layer.size_bytes;
      listed.layer_paths.push_back(args.store().layer_path(layer.digest).native());
    }
    std::vector<std::string> used_by;
    for (const vm::VolumeUser& user : users[volume.id]) {
      (user.use.read_only ? listed.readers.emplace_back() : listed.writer.emplace()) = user.vm.text();
      used_by.push_back(user.use.read_only ? user.label + ":ro" : user.label);
    }
    if (args.flag("json")) {
      listing.add(Document::of(listed).json());
    } else if (args.flag("quiet")) {
      cli::print_line(volume.name);
    }
    table.add({volume.name, format_size(volume.size_bytes), format_size(listed.stored_bytes),
               join(used_by, ","), cli::format_timestamp(volume.created),
               store::format_labels(volume.labels)});
  }
  if (args.flag("json")) {
    listing.finish();
  } else if (!args.flag("quiet")) {
    table.print();
  }
  return 0;
}

// Every volume is checked before any is removed.
int remove_volumes(const cli::Args& args) {
  if (args.flag("NAME") && args.flag("filter")) fail(ErrorCode::kUsage, "give volumes or --filter, not both");
  if (!args.flag("NAME") && !args.flag("filter") && !args.flag("force"))
    fail(ErrorCode::kUsage, "nothing to remove; give volumes, or --filter");
  std::set<std::string> names;
  if (args.flag("filter")) {
    for (const store::Volume& volume : filtered_volumes(args)) names.insert(volume.name);
  }
  for (const std::string& name : args.values("NAME")) {
    if (store::volume_exists(args.store(), name)) {
      names.insert(name);
    } else if (!args.flag("force")) {
      throw store::no_such_volume(name);
    }
  }
  cli::TerminalProgress progress;
  if (!args.flag("dry-run")) vm::remove_unwanted_users(args.store(), names, progress);
  if (!args.flag("in-use")) {
    for (const std::string& name : names) vm::check_volume_unused(args.store(), name);
  }
  for (const std::string& name : names)
    args.flag("dry-run") ? cli::print_line(name) : vm::remove_volume(args.store(), name, args.flag("in-use"));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const cli::Completion volumes{.from_store = store::list_volume_names};
  const cli::Command command{
      .name = "aenv-volume",
      .summary = "Look after disks that outlive VMs",
      .example =
          "aenv-volume create cache\n"
          "aenv run ready --volume cache:/var/cache/build -- make",
      .follows_server = true,
      .subcommands = {
          {.name = "create",
           .summary = "Make a volume, and print its name",
           .example = "aenv-volume create cache --size 10G --if-missing",
           .operands = {{"NAME", "the new volume"}},
           .options = {{"--size", "SIZE", "what it can hold (default 64G); it takes space only as it fills"},
                       {"--from", "REF", "begin as the disk of an image or snapshot", cli::complete_refs()},
                       {"--if-missing", "", "leave an existing volume as it is, and succeed"},
                       cli::label_option()},
           .run = create},
          {.name = "clone",
           .summary = "Make a copy that shares the volume's data, and print its name",
           .example = "aenv-volume clone cache \"cache-$JOB\" --label \"job=$JOB\"",
           .operands = {{"SOURCE", "a volume, in use or not", cli::Arity::kOne, volumes},
                        {"NAME", "the copy"}},
           .options = {cli::label_option()},
           .run = clone_volume},
          {.name = "ls",
           .summary = "List volumes",
           .example = "aenv-volume ls --json | jq -r '.[] | select(.writer).name'",
           .options = cli::kListingOptions + std::vector{cli::filter_option()},
           .run = list},
          {.name = "rm",
           .summary = "Delete volumes; their clones stay",
           .example = "aenv-volume rm --filter \"label=job=$JOB\"",
           .operands = {{"NAME", "a volume", cli::Arity::kAny, volumes}},
           .options = {cli::filter_option(),
                       {"-f,--force", "", "a missing volume, or none, is no error"},
                       {"--in-use", "", "even if VMs use it; they keep their versions as drives"},
                       {"--dry-run", "", "print the names, and change nothing"}},
           .run = remove_volumes}}};
  return cli::run(command, argc, argv);
}
