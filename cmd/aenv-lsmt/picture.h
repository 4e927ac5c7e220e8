#pragma once

#include "image/inspect/subject.h"

// Draws a stack as one horizontal strip per layer, with the top layer first.
namespace aenv::lsmt {

struct TerminalStyle {
  size_t columns;
  bool colour;
  bool unicode;
};
std::string draw_text(const inspect::Subject& subject, const layer::Stack& stack, const TerminalStyle& style);

std::string draw_svg(const inspect::Subject& subject, const layer::Stack& stack);

}  // namespace aenv::lsmt
