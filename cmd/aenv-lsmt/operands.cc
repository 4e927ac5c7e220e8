#include "operands.h"

#include "base/units.h"
#include "cli/completion.h"
#include "cli/stack.h"
#include "storage/store/catalog.h"

namespace aenv::lsmt {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const Path& a, const Path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

}  // namespace

cli::Operand stack_operand() {
  return {"STACK", "an image or snapshot, or layer files, bottom first", cli::Arity::kOneOrMore,
          cli::complete_stack()};
}

inspect::Subject find_subject(const cli::Args& args, const std::vector<std::string>& words) {
  const cli::StackOperand stack = cli::resolve_stack(args, words);
  if (stack.recorded) {
    inspect::Subject subject = inspect::subject_of_layers(args.store(), *stack.recorded);
    inspect::find_snapshots(args.store(), stack.id, subject);
    return subject;
  }
  if (args.flag("memory")) fail(ErrorCode::kUsage, "--memory goes with a snapshot, not with layer files");
  return inspect::subject_of_files(stack.paths);
}

inspect::Subject find_subject(const cli::Args& args) { return find_subject(args, args.values("STACK")); }

std::vector<MountedDisk> find_disks(const cli::Args& args, const std::vector<std::string>& words) {
  std::vector<MountedDisk> disks{{"", find_subject(args, words)}};
  const cli::StackOperand stack = cli::resolve_stack(args, words);
  const auto record = stack.recorded ? store::find_record(args.store(), stack.id) : std::nullopt;
  if (!record || !record->guest) return disks;
  for (const store::Drive& drive : record->guest->drives) {
    if (drive.role != store::DiskRole::kCopy) continue;
    disks.push_back({drive.mount_path, inspect::subject_of_layers(args.store(), drive.layers)});
    inspect::find_snapshots(args.store(), stack.id, disks.back().subject);
  }
  return disks;
}

std::unique_ptr<inspect::FileSystem> open_tree(const std::vector<MountedDisk>& disks) {
  auto tree = std::make_unique<inspect::FileSystem>(inspect::open_stack(disks.front().subject));
  for (const MountedDisk& disk : std::span(disks).subspan(1))
    tree->mount(disk.path, [subject = disk.subject] { return inspect::open_stack(subject); });
  return tree;
}

std::string describe_layer(const inspect::Subject& subject, size_t index) {
  const std::string step = subject[index].created_by();
  return fmt::format("{} ({}{}{})", index, subject[index].label(), step.empty() ? "" : ", ", step);
}

layer::ByteRange chosen_range(const cli::Args& args, uint64_t disk_bytes,
                              std::optional<uint64_t> default_length_bytes) {
  layer::ByteRange range;
  if (const auto offset = args.option("offset")) range.offset_bytes = offset->as(parse_size);
  if (const auto sector = args.option("sector")) {
    range.offset_bytes = layer::kSectorBytes * sector->as([](std::string_view text) {
      return parse_count(text, 0, layer::kMaxDiskBytes / layer::kSectorBytes);
    });
  }
  const auto length = args.option("length");
  range.length_bytes =
      length ? length->as(parse_size)
             : default_length_bytes.value_or(disk_bytes - std::min(disk_bytes, range.offset_bytes));
  layer::check_range(range.offset_bytes, range.length_bytes, disk_bytes);
  return range;
}

Destination::Destination(const std::optional<std::string>& word, const inspect::Subject& inputs) {
  if (!word || *word == "-" || *word == "/dev/stdout") return;
  if (word->empty()) fail(ErrorCode::kUsage, "the name of the output is empty");
  name_ = *word;
  for (const inspect::InspectedLayer& input : inputs) {
    if (is_same_file(input.path, name_) || is_same_file(input.index_path, name_)) {
      fail(ErrorCode::kUsage, "{} is an input too; write to another file", name_);
    }
  }
  std::error_code ignored;  // opening the file below reports any such error
  const fs::file_status status = fs::status(name_, ignored);
  if (!fs::exists(status)) {
    // Only the owner may read the file, because it may hold a guest's memory or files.
    file_.emplace(name_, 0600);
  } else if (fs::is_regular_file(status)) {
    file_.emplace(fs::canonical(name_), static_cast<mode_t>(status.permissions() & fs::perms::all));
  } else {
    // O_EXCL refuses a device that is mounted.
    stream_ = open_file(name_, O_WRONLY | (fs::is_block_file(status) ? O_EXCL : 0));
  }
}

void Destination::commit(Durability durability) {
  if (file_) file_->commit(durability);
  if (stream_ && ::fsync(stream_.get()) != 0 && errno != EINVAL) fail_errno("syncing {}", name_);
}

}  // namespace aenv::lsmt
