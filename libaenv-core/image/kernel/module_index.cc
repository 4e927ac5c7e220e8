#include "image/kernel/module_index.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/module_names.h"
#include "base/text.h"

namespace aenv::kernel {
namespace {

// Writes one of kmod's binary indexes. It is a radix tree, in which a key may have several values. Numbers
// have 32 bits and are big-endian. A node has up to three parts, and flags in the offset that leads to it say
// which: the text that all its keys go on with, a range of next letters with an offset for each, and its
// values.
class KmodIndex {
 public:
  void add(const std::string& key, const std::string& value) {
    // The format has only 7-bit letters, and no kernel asks for any others.
    if (std::ranges::all_of(key, [](char letter) { return letter >= ' ' && letter <= '~'; }))
      entries_[key].insert(value);
  }

  [[nodiscard]] std::string encode() const {
    constexpr uint32_t kMagic = 0xb007f457;
    constexpr uint32_t kVersion = 0x00020001;
    std::string file = word(kMagic) + word(kVersion) + word(0);
    const uint32_t root =
        entries_.empty() ? append_empty_node(file) : append_node(file, entries_.begin(), entries_.end(), 0);
    return file.replace(2 * sizeof root, sizeof root, word(root));
  }

 private:
  using Entries = std::map<std::string, std::set<std::string>>;
  using Position = Entries::const_iterator;
  static constexpr uint32_t kHasPrefix = 0x80000000;
  static constexpr uint32_t kHasValues = 0x40000000;
  static constexpr uint32_t kHasChildren = 0x20000000;
  static constexpr uint32_t kMaxOffset = 0x0fffffff;

  static std::string word(size_t number) {
    std::array<std::byte, sizeof(uint32_t)> bytes{};
    store_be(bytes.data(), static_cast<uint32_t>(number));
    return std::string(as_text(bytes));
  }

  static uint32_t append_empty_node(std::string& file) {
    const auto offset = static_cast<uint32_t>(file.size());
    file += word(0);
    return offset | kHasValues;
  }

  // Appends the node for a range of keys that agree in their first `depth` letters, after its children.
  static uint32_t append_node(std::string& file, Position first, Position end, size_t depth) {
    const std::string& key = first->first;
    const auto shared =
        static_cast<size_t>(std::ranges::mismatch(key, std::prev(end)->first).in1 - key.begin());
    const bool has_values = key.size() == shared;
    std::map<char, uint32_t> children;
    for (auto next = has_values ? std::next(first) : first; next != end;) {
      const char letter = next->first[shared];
      const auto after =
          std::find_if(next, end, [&](const auto& entry) { return entry.first[shared] != letter; });
      children[letter] = append_node(file, std::exchange(next, after), after, shared + 1);
    }

    if (file.size() > kMaxOffset) fail(ErrorCode::kDamaged, "its modules have too many aliases");
    auto offset = static_cast<uint32_t>(file.size());
    if (shared > depth) {
      offset |= kHasPrefix;
      file += key.substr(depth, shared - depth) + '\0';
    }
    if (!children.empty()) {
      offset |= kHasChildren;
      const char low = children.begin()->first;
      const char high = children.rbegin()->first;
      file += {low, high};
      for (char letter = low; letter <= high; ++letter) file += word(children[letter]);
    }
    if (has_values) {
      offset |= kHasValues;
      file += word(first->second.size());
      size_t priority = 0;
      for (const std::string& value : first->second) file += word(priority++) + value + '\0';
    }
    return offset;
  }

  Entries entries_;
};

// Appends what a module needs, directly or not, and then the module. Returns false if something is missing.
bool append_load_order(const std::map<std::string, IndexedModule>& modules, const std::string& name,
                       std::set<std::string>& seen, std::vector<std::string>& paths) {
  if (!seen.insert(name).second) return true;
  const auto module = modules.find(name);
  if (module == modules.end()) return false;
  for (const std::string& dependency : module->second.info.dependencies) {
    if (!append_load_order(modules, canonical_name(dependency), seen, paths)) return false;
  }
  paths.push_back(module->second.path);
  return true;
}

// The line of modules.devname for a module with the aliases "devname:NODE" and "char-major-MAJOR-MINOR".
std::string device_line(const std::string& name, const ModuleInfo& info) {
  std::string_view node;
  std::string number;
  for (const std::string_view alias : info.aliases) {
    if (alias.starts_with("devname:")) node = alias.substr(alias.find(':') + 1);
    const std::vector<std::string_view> parts = split(alias, '-');
    if (parts.size() == 4 && (parts[0] == "char" || parts[0] == "block") && parts[1] == "major" &&
        parse_unsigned(parts[2]) && parse_unsigned(parts[3])) {
      number = fmt::format("{}{}:{}", parts[0][0], parts[2], parts[3]);
    }
  }
  return node.empty() || number.empty() ? "" : fmt::format("{} {} {}\n", name, node, number);
}

void add_built_in_indexes(ModuleFiles& files) {
  KmodIndex names;
  for (const std::string_view path : split(files["modules.builtin"], '\n')) {
    if (!path.empty()) names.add(name_of_module_file(path), "");
  }
  files["modules.builtin.bin"] = names.encode();
  // An entry is "MODULE.KEY=VALUE".
  constexpr std::string_view kAliasKey = ".alias=";
  KmodIndex aliases;
  for (const std::string_view entry : split(files["modules.builtin.modinfo"], '\0')) {
    const size_t dot = std::min(entry.find('.'), entry.size());
    if (entry.substr(dot).starts_with(kAliasKey))
      aliases.add(canonical_name(entry.substr(dot + kAliasKey.size())), canonical_name(entry.substr(0, dot)));
  }
  files["modules.builtin.alias.bin"] = aliases.encode();
}

}  // namespace

void add_module_indexes(const std::map<std::string, IndexedModule>& modules, ModuleFiles& files) {
  KmodIndex dependencies;
  KmodIndex aliases;
  KmodIndex symbols;
  for (const char* index : {"dep", "order", "alias", "symbols", "softdep", "devname"})
    files[std::string("modules.") + index].clear();
  for (const auto& [name, module] : modules) {
    std::set<std::string> seen;
    std::vector<std::string> paths;
    if (!append_load_order(modules, name, seen, paths)) continue;
    // The line has the module first, and the module to load first at its end.
    std::ranges::reverse(paths);
    paths.front() += ':';
    const std::string line = join(paths, " ");
    dependencies.add(name, line);
    files["modules.dep"] += line + "\n";
    files["modules.order"] += module.path.substr(0, module.path.rfind(".ko")) + ".ko\n";
    for (const std::string& alias : module.info.aliases) {
      aliases.add(canonical_name(alias), name);
      files["modules.alias"] += fmt::format("alias {} {}\n", alias, name);
    }
    for (const std::string& symbol : module.info.symbols) {
      symbols.add("symbol:" + symbol, name);
      files["modules.symbols"] += fmt::format("alias symbol:{} {}\n", symbol, name);
    }
    for (const std::string& list : module.info.soft_dependencies)
      files["modules.softdep"] += fmt::format("softdep {} {}\n", name, list);
    files["modules.devname"] += device_line(name, module.info);
  }
  files["modules.dep.bin"] = dependencies.encode();
  files["modules.alias.bin"] = aliases.encode();
  files["modules.symbols.bin"] = symbols.encode();
  add_built_in_indexes(files);
}

}  // namespace aenv::kernel
