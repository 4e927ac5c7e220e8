#include "base/text.h"
#include "base/units.h"
#include "cli/completion.h"
#include "cli/progress.h"
#include "cli/stack.h"
#include "commands.h"
#include "image/inspect/verify.h"
#include "operands.h"
#include "storage/layer/compress.h"
#include "storage/layer/import.h"
#include "storage/layer/merge.h"

namespace aenv::lsmt {
namespace {

const cli::Option kLayerOutput{"-o,--output", "LAYER", "the layer to write; - is stdout", cli::kFiles};
const cli::Option kFileOutput{"-o,--output", "FILE", "the file to write; - is stdout", cli::kFiles};

// Opens the file that --output names, has `write(Destination&, Progress&)` write a layer to it, and commits
// it.
template <typename Write>
int write_layer(const cli::Args& args, const inspect::Subject& inputs, Write write) {
  if (!args.flag("output")) fail(ErrorCode::kUsage, "say where to write with -o FILE, or -o - for stdout");
  Destination output(args.value("output"), inputs);
  cli::TerminalProgress progress;
  write(output, progress);
  output.commit(Durability::kPowerCut);
  if (output.is_file()) {
    if (const auto remark = inspect::remark_on_portability(layer::Layer::open(output.name())))
      progress.warn(*remark);
  }
  return 0;
}

int cat(const cli::Args& args) {
  cli::verify_stack(args, args.values("STACK"));
  const inspect::Subject subject = find_subject(args);
  const layer::Stack stack = inspect::open_stack(subject);
  if (stack.size_bytes() == 0 && !stack.extents().empty()) {
    fail(ErrorCode::kDamaged, "no layer of the stack gives the disk's size; add the layers below");
  }
  const layer::ByteRange range = chosen_range(args, stack.size_bytes());
  if (!args.flag("output") && !args.flag("length") && ::isatty(STDOUT_FILENO) != 0) {
    fail(ErrorCode::kUsage, "a whole disk would flood the terminal; give -o FILE or --length");
  }
  Destination output(args.value("output"), subject);
  cli::TerminalProgress bar;
  (output.is_file() ? layer::export_sparse : layer::export_stream)(stack, range, output.fd(), output.name(),
                                                                   output.is_file() ? bar : no_progress());
  output.commit(Durability::kCrash);
  return 0;
}

int import(const cli::Args& args) {
  const std::string path = args.operand("RAW");
  if (path == "-") fail(ErrorCode::kUsage, "a raw disk cannot come from stdin; it must be a seekable file");
  const layer::FileSource raw(path);
  inspect::Subject inputs = find_subject(args, args.values("base"));
  const layer::Stack base = inspect::open_stack(inputs);
  inputs.push_back({.path = path});
  return write_layer(args, inputs, [&](Destination& output, Progress& progress) {
    layer::import_raw(raw, base, output.fd(), output.name(), progress);
  });
}

int merge(const cli::Args& args) {
  cli::verify_stack(args, args.values("STACK"));
  const inspect::Subject subject = find_subject(args);
  const layer::Stack stack = inspect::open_stack(subject);
  return write_layer(args, subject, [&](Destination& output, Progress& progress) {
    layer::merge(stack, output.fd(), output.name(), progress);
  });
}

layer::CompressOptions compress_options(const cli::Args& args) {
  layer::CompressOptions options{.tar = args.flag("tar")};
  const std::string algorithm = to_lower(args.value("algorithm").value_or("zstd"));
  if (algorithm != "zstd" && algorithm != "lz4")
    fail(ErrorCode::kUsage, "--algorithm: '{}' is neither zstd nor lz4", algorithm);
  if (algorithm == "lz4") options.compression = layer::Compression::kLz4;
  if (const auto size = args.option("block-size")) options.block_bytes = size->as(parse_size);
  if (const auto level = args.option("level")) {
    if (algorithm == "lz4") fail(ErrorCode::kUsage, "--level is for zstd only");
    options.zstd_level =
        static_cast<int>(level->as([](std::string_view text) { return parse_count(text, 1, 19); }));
  }
  return options;
}

int compress(const cli::Args& args) {
  const layer::CompressOptions options = compress_options(args);
  const inspect::Subject subject = inspect::subject_of_files({args.operand("LAYER")});
  const layer::Layer input = inspect::open_stack(subject).layers().front();
  return write_layer(args, subject, [&](Destination& output, Progress& progress) {
    layer::compress(input.source(), output.fd(), output.name(), options, progress);
  });
}

int decompress(const cli::Args& args) {
  const inspect::Subject subject = inspect::subject_of_files({args.operand("LAYER")});
  const layer::Layer input = inspect::open_stack(subject).layers().front();
  return write_layer(args, subject, [&](Destination& output, Progress& progress) {
    progress.begin("decompressing", input.source().size_bytes(), Progress::Unit::kBytes);
    layer::copy_source(input.source(), output.fd(), output.name(), progress);
  });
}

}  // namespace

cli::Command cat_command() {
  return {.name = "cat",
          .summary = "Write the virtual disk",
          .example =
              "aenv-lsmt cat ready -o disk.raw && e2fsck -fn disk.raw\n"
              "aenv-lsmt cat ready --offset 1K --length 1K | od -c",
          .operands = {stack_operand()},
          .options = {{"-o,--output", "FILE", "write a sparse file instead of stdout", cli::kFiles},
                      {"--offset", "SIZE", "start at this byte"},
                      {"--length", "SIZE", "write only this many bytes"},
                      kMemoryOption},
          .run = cat};
}

cli::Command import_command() {
  return {
      .name = "import",
      .summary = "Make a layer of a raw disk, or of its difference from a base",
      .example =
          "aenv-lsmt import disk.raw -o base.lsmt\naenv-lsmt import changed.raw --base base.lsmt -o top.lsmt",
      .operands = {{"RAW", "a disk image or a block device", cli::Arity::kOne, cli::kFiles}},
      .options = {kLayerOutput,
                  {"--base", "LAYER", "a layer below, bottom first if repeated; or one REF",
                   cli::complete_stack()}},
      .run = import};
}

cli::Command merge_command() {
  return {.name = "merge",
          .summary = "Flatten a stack into one layer",
          .example = "aenv-lsmt merge base.lsmt top.lsmt -o both.lsmt",
          .operands = {stack_operand()},
          .options = {kLayerOutput, kMemoryOption},
          .run = merge};
}

cli::Command compress_command() {
  return {.name = "compress",
          .summary = "Write a layer as a ZFile, which is still read at random",
          .example = "aenv-lsmt compress base.lsmt -o base.zfile",
          .operands = {{"LAYER", "a layer file in any form", cli::Arity::kOne, cli::kFiles}},
          .options = {kFileOutput,
                      {"--algorithm", "NAME", "zstd (the default) or lz4", {.words = {"zstd", "lz4"}}},
                      {"--level", "N", "zstd's level, from 1 to 19; 3 by default"},
                      {"--block-size",
                       "SIZE",
                       "4K (the default), 8K, 16K or 32K",
                       {.words = {"4K", "8K", "16K", "32K"}}},
                      {"--tar", "", "add the tar wrapper that layers have in registries"}},
          .run = compress};
}

cli::Command decompress_command() {
  return {.name = "decompress",
          .summary = "Write a layer without its compression and wrapper",
          .example = "aenv-lsmt decompress base.zfile -o base.lsmt",
          .operands = {{"LAYER", "a layer file in any form", cli::Arity::kOne, cli::kFiles}},
          .options = {kFileOutput},
          .run = decompress};
}

}  // namespace aenv::lsmt
