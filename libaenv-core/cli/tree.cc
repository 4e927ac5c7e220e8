#include "cli/tree.h"

#include "cli/output.h"

namespace aenv::cli {

void print_tree(const std::string& root, const std::function<std::string(const std::string&)>& describe,
                const std::function<std::vector<std::string>(const std::string&)>& children_of) {
  // Once a line's indentation is this long, deeper generations are not indented any further.
  constexpr size_t kMaxIndentBytes = 240;
  struct Line {
    std::string key, branch, indent;
  };
  for (std::vector<Line> lines{{root, "", ""}}; !lines.empty();) {
    const Line line = std::move(lines.back());
    lines.pop_back();
    print_line(line.branch + describe(line.key));
    const std::vector<std::string> children = children_of(line.key);
    for (auto child = children.rbegin(); child != children.rend(); ++child) {
      const bool last = child == children.rbegin();
      const char* deeper = line.indent.size() >= kMaxIndentBytes ? "" : last ? "   " : "│  ";
      lines.push_back({*child, line.indent + (last ? "└─ " : "├─ "), line.indent + deeper});
    }
  }
}

}  // namespace aenv::cli
