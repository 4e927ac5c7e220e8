#include "picture.h"

#include "base/text.h"
#include "base/units.h"
#include "base/xml_text.h"
#include "image/inspect/strips.h"

namespace aenv::lsmt {
namespace {

using inspect::Cell;

struct CellStyle {
  std::string_view meaning;
  std::string_view unicode;
  std::string_view ascii;
  std::string_view terminal_colour;
  std::string_view fill;
};

const CellStyle& style_of(Cell cell) {
  static constexpr std::array<CellStyle, 5> kStyles{{
      {"nothing", "·", ".", "2", "#eceff3"},
      {"zeros", "×", "x", "31", "#c23b4b"},
      {"hidden data", "░", "-", "33", "#e9b44c"},
      {"some data", "▄", "+", "34", "#86b3e0"},
      {"data", "█", "#", "34", "#2166ac"},
  }};
  return kStyles[static_cast<size_t>(cell)];
}
constexpr std::array kLegend{Cell::kMostlyData, Cell::kSomeData, Cell::kHidden, Cell::kZeros, Cell::kNothing};

// Calls `visit(cell, first, count)` for each run of equal cells.
template <typename Visit>
void for_each_stretch(const std::vector<Cell>& cells, Visit visit) {
  for (size_t first = 0, end = 0; first < cells.size(); first = end) {
    while (end < cells.size() && cells[end] == cells[first]) ++end;
    visit(cells[first], first, end - first);
  }
}

// Returns printable text of at most `max` characters.
std::string shortened(std::string_view text, size_t max) {
  std::string safe = printable(text);
  std::vector<size_t> starts;
  for (size_t i = 0; i < safe.size(); ++i) {
    if ((safe[i] & 0xc0) != 0x80) starts.push_back(i);
  }
  return starts.size() <= max ? safe : safe.substr(0, starts[max - 2]) + "..";
}

std::string short_label(const inspect::InspectedLayer& inspected, size_t max) {
  return shortened(inspected.recorded ? inspected.label() : inspected.path.filename().string(), max);
}

std::string sizes_of(const inspect::Strips::Strip& strip) {
  const uint64_t hidden = strip.data_bytes - strip.shown_bytes;
  return format_size(strip.data_bytes) + (hidden > 0 ? fmt::format(", {} hidden", format_size(hidden)) : "");
}

std::string caption_of(const layer::Stack& stack, const inspect::Strips& strips) {
  return fmt::format("Disk of {}; a column is {}; parts with no data are left out",
                     format_size(stack.size_bytes()), format_size(strips.bytes_per_column));
}

std::string paint(Cell cell, size_t count, const TerminalStyle& style) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += style.unicode ? style_of(cell).unicode : style_of(cell).ascii;
  return style.colour ? fmt::format("\x1b[{}m{}\x1b[0m", style_of(cell).terminal_colour, text) : text;
}

std::string svg_text(size_t x, size_t y, std::string_view text, std::string_view attributes = "") {
  return fmt::format("<text x=\"{}\" y=\"{}\"{}>{}</text>\n", x, y, attributes, escape_xml_text(text));
}

std::string svg_box(size_t x, size_t y, size_t width, size_t height, std::string_view fill) {
  return fmt::format("<rect x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\" fill=\"{}\"/>\n", x, y, width,
                     height, fill);
}

}  // namespace

std::string draw_text(const inspect::Subject& subject, const layer::Stack& stack,
                      const TerminalStyle& style) {
  constexpr size_t kIndent = 5;
  constexpr size_t kTickColumns = 12;
  const size_t width = std::max<size_t>(style.columns, 30) - kIndent - 1;
  const inspect::Strips strips = inspect::make_strips(stack, width);
  std::string text;
  for (size_t index = subject.size(); index-- > 0;) {
    const inspect::InspectedLayer& inspected = subject[index];
    const std::string title = fmt::format("{}  {}  {}", short_label(inspected, 40),
                                          sizes_of(strips.layers[index]), inspected.created_by());
    text += fmt::format("{:>3}  {}\n{:{}}", index, shortened(trim(title), width), "", kIndent);
    for_each_stretch(strips.layers[index].cells,
                     [&](Cell cell, size_t, size_t count) { text += paint(cell, count, style); });
    text += '\n';
  }
  std::string axis;
  for (size_t column = 0; column + kTickColumns <= strips.column_offsets_bytes.size();
       column += kTickColumns) {
    axis += fmt::format("|{:<{}}", format_size(strips.column_offsets_bytes[column]), kTickColumns - 1);
  }
  text += fmt::format("{:{}}{}\n\n", "", kIndent, trim(axis));
  std::vector<std::string> legend;
  legend.reserve(kLegend.size());
  for (const Cell cell : kLegend)
    legend.push_back(fmt::format("{} {}", paint(cell, 1, style), style_of(cell).meaning));
  return text + fmt::format("{}\n{}\n", join(legend, "   "), caption_of(stack, strips));
}

std::string draw_svg(const inspect::Subject& subject, const layer::Stack& stack) {
  constexpr size_t kMargin = 20;
  constexpr size_t kColumns = 480;
  constexpr size_t kColumnWidth = 2;
  constexpr size_t kTickColumns = 60;
  constexpr size_t kRowHeight = 46;
  constexpr size_t kRight = kMargin + kColumns * kColumnWidth;
  const inspect::Strips strips = inspect::make_strips(stack, kColumns);

  std::string body;
  size_t y = kMargin;
  for (size_t index = subject.size(); index-- > 0; y += kRowHeight) {
    const inspect::InspectedLayer& inspected = subject[index];
    const std::string title =
        fmt::format("{} · {}{}{}", index, short_label(inspected, 40),
                    inspected.created_by().empty() ? "" : " · ", inspected.created_by());
    body += svg_text(kMargin, y + 12, shortened(title, 100));
    body += svg_text(kRight, y + 12, sizes_of(strips.layers[index]), " text-anchor=\"end\"");
    for_each_stretch(strips.layers[index].cells, [&](Cell cell, size_t first, size_t count) {
      body += svg_box(kMargin + first * kColumnWidth, y + 18, count * kColumnWidth, 20, style_of(cell).fill);
    });
  }
  for (size_t column = 0; column < strips.column_offsets_bytes.size(); column += kTickColumns) {
    const size_t x = kMargin + column * kColumnWidth;
    body += svg_box(x, y - 6, 1, 16, "#555") +
            svg_text(x + 4, y + 9, format_size(strips.column_offsets_bytes[column]));
  }
  size_t x = kMargin;
  for (const Cell cell : kLegend) {
    body +=
        svg_box(x, y + 30, 12, 12, style_of(cell).fill) + svg_text(x + 18, y + 40, style_of(cell).meaning);
    x += kTickColumns * kColumnWidth;
  }
  body += svg_text(kMargin, y + 64, caption_of(stack, strips));
  const size_t height = y + 64 + kMargin;
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} {1}\" "
      "font-family=\"monospace\" font-size=\"12\" fill=\"#222\">\n{2}{3}</svg>\n",
      kRight + kMargin, height, svg_box(0, 0, kRight + kMargin, height, "#fff"), body);
}

}  // namespace aenv::lsmt
