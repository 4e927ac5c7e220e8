#include <cstdlib>

#include "base/json.h"
#include "base/text.h"
#include "cli/output.h"
#include "commands.h"
#include "operands.h"
#include "picture.h"

namespace aenv::lsmt {
namespace {

bool locale_is_utf8() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') continue;
    const std::string locale = to_lower(value);
    return locale.find("utf-8") != std::string::npos || locale.find("utf8") != std::string::npos;
  }
  return false;
}

void print_extents(const layer::Stack& stack) {
  for (const layer::Extent& extent : stack.extents()) {
    cli::print_line(
        fmt::format("{}\t{}\t{}\t{}", extent.offset.bytes(), extent.length.bytes(), extent.layer,
                    extent.zeroed ? "zero\t-" : fmt::format("data\t{}", extent.file_offset.bytes())));
  }
}

void print_extents_as_json(const layer::Stack& stack) {
  cli::JsonListing listing;
  for (const layer::Extent& extent : stack.extents()) {
    Json json;
    json["offset_bytes"] = extent.offset.bytes();
    json["length_bytes"] = extent.length.bytes();
    json["layer"] = extent.layer;
    json["zeroed"] = extent.zeroed;
    json["layer_offset_bytes"] = extent.zeroed ? Json() : Json(extent.file_offset.bytes());
    listing.add(json);
  }
  listing.finish();
}

int map(const cli::Args& args) {
  if (int{args.flag("list")} + int{args.flag("draw")} + int{args.flag("json")} + int{args.flag("svg")} > 1) {
    fail(ErrorCode::kUsage, "give only one of --list, --draw, --json and --svg");
  }
  const inspect::Subject subject = find_subject(args);
  const layer::Stack stack = inspect::open_stack(subject);
  if (args.flag("svg")) {
    Destination output(args.value("svg"), subject);
    write_all(output.fd(), as_bytes(draw_svg(subject, stack)), output.name());
    output.commit(Durability::kCrash);
  } else if (args.flag("json")) {
    print_extents_as_json(stack);
  } else if (args.flag("draw") || (!args.flag("list") && ::isatty(STDOUT_FILENO) != 0)) {
    cli::print(draw_text(
        subject, stack,
        {cli::terminal_columns(STDOUT_FILENO), cli::wants_colour(STDOUT_FILENO), locale_is_utf8()}));
  } else {
    print_extents(stack);
  }
  return 0;
}

}  // namespace

cli::Command map_command() {
  return {.name = "map",
          .summary = "Show which layer owns each extent; on a terminal, as a picture",
          .example = "aenv-lsmt map ready\naenv-lsmt map ready --memory --svg memory.svg",
          .operands = {stack_operand()},
          .options = {{"--list", "",
                       "a line per extent: offset, length, layer, data or zero, offset in the layer"},
                      {"--draw", "", "a strip per layer, as on a terminal"},
                      {"--svg", "FILE", "write the strips as a picture", cli::kFiles},
                      kMemoryOption,
                      cli::kJsonOption},
          .run = map};
}

}  // namespace aenv::lsmt
