#include "build/selection.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "guest/init/build_jobs.h"

namespace aenv::build {
namespace {

// In the units of Budget.
constexpr uint64_t kSelectionUnits = 2 * kGiB;
constexpr uint64_t kLookupUnits = 512;
constexpr std::string_view kPatternCharacters = "*?[\\";

// One source path of a COPY, split into parts that are resolved in different ways.
struct SourcePath {
  // The part before the first wildcard. It must exist, and symlinks in it are followed.
  std::string literal;
  // The components from the first wildcard onward. A symlink is followed only in the last of them.
  std::vector<std::string> wildcards;
  // With --parents, the part that is kept in the destination. It is a pattern as in an ignore file, and no
  // link is followed in it.
  std::vector<std::string> kept;

  SourcePath(std::string_view text, const Selector& selector) {
    if (selector.keep_parents) {
      const size_t pivot = text.find("/./");
      kept = clean_components(pivot == std::string_view::npos ? text : text.substr(pivot));
      text = text.substr(0, pivot == std::string_view::npos ? 0 : pivot);
    }
    std::vector<std::string> names = clean_components(text);
    const auto first = selector.has_wildcards ? std::ranges::find_if(names, has_wildcard) : names.end();
    wildcards.assign(first, names.end());
    names.erase(first, names.end());
    literal = join(names, "/");
  }
};

// Returns the entry for `source.literal`. Throws kNotFound if a part of the source that must exist is
// missing.
TreeEntry find_start(Tree& tree, const std::string& text, const SourcePath& source) {
  const std::optional<TreeEntry> start = resolve(tree, source.literal);
  if (!start) {
    const bool is_whole = source.wildcards.empty() && source.kept.empty();
    fail(ErrorCode::kNotFound, "'{}'{} {}", text, is_whole ? "" : fmt::format(": '{}'", source.literal),
         tree.explain_absence(source.literal));
  }
  if (!source.wildcards.empty() || std::ranges::any_of(source.kept, has_wildcard)) return *start;
  std::optional<TreeEntry> node = start;
  for (const std::string& name : source.kept) {
    if (S_ISLNK(node->mode)) {
      fail(ErrorCode::kNotFound, "'{}' leads through the link '{}', which --parents does not follow", text,
           node->path);
    }
    const std::string path = join_path(node->path, name);
    node = node->is_folder() ? tree.child(*node, name) : std::nullopt;
    if (!node) fail(ErrorCode::kNotFound, "'{}' {}", text, tree.explain_absence(path));
  }
  return *start;
}

class Selection {
 public:
  Selection(Tree& tree, const Selector& selector) : tree_(tree), selector_(selector) {
    for (const std::string& pattern : selector.excludes)
      with_context("--exclude", [&] { excluded_.add(pattern); });
  }

  std::vector<Item> run() {
    for (; source_ < selector_.patterns.size(); ++source_) {
      const std::string& text = selector_.patterns[source_];
      const SourcePath source(text, selector_);
      for (const Match& match : find_matches(text, source)) {
        first_names_.clear();
        if (match.node.is_folder()) {
          add_tree(match.node, source.kept);
        } else if (source.kept.empty() && !excluded_.ignores(match.name)) {
          add({.name = join_path(guest::kSingleFiles, match.name), .node = match.node});
        }
      }
    }
    return std::move(items_);
  }

 private:
  struct Match {
    std::string name;  // the last name of the matched path, before any link is followed
    TreeEntry node;
  };

  // A folder that is being walked.
  struct Level {
    std::string path;  // in the destination
    TreeEntry node;
    std::vector<std::string> names;
    size_t next = 0;
    IgnoreRules::Verdict exclusion;
    // The verdict of the --parents pattern. Here `ignored` means that the path is selected.
    IgnoreRules::Verdict inclusion;
    bool added = false;
  };

  std::optional<TreeEntry> child(const TreeEntry& folder, const std::string& name) {
    budget_.spend(kLookupUnits + 3 * (folder.path.size() + name.size()));
    return tree_.child(folder, name);
  }

  // The names in a folder that begin with the part of `pattern` before its first wildcard. A folder is listed
  // once, however many sources search it.
  std::vector<std::string> candidates(const TreeEntry& folder, const std::string& pattern) {
    const std::string prefix = pattern.substr(0, pattern.find_first_of(kPatternCharacters));
    if (prefix == pattern) return {pattern};
    const auto [listing, is_new] = listings_.try_emplace(folder.path);
    if (is_new) budget_.spend(cost_of(listing->second = tree_.names(folder)));
    const auto first = std::ranges::lower_bound(listing->second, prefix);
    std::vector<std::string> names(
        first, std::partition_point(first, listing->second.end(),
                                    [&](const std::string& name) { return name.starts_with(prefix); }));
    budget_.spend(cost_of(names));
    return names;
  }

  std::vector<Match> find_matches(const std::string& text, const SourcePath& source) {
    std::vector<Match> matches{{Path(source.literal).filename(), find_start(tree_, text, source)}};
    for (const std::string& pattern : source.wildcards) {
      const Matcher matcher(parse_name_pattern(pattern));
      for (const Match& folder : std::exchange(matches, {})) {
        if (!folder.node.is_folder()) continue;
        for (const std::string& name : candidates(folder.node, pattern)) {
          if (!matcher.matches(to_characters(name), budget_)) continue;
          if (auto node = child(folder.node, name)) matches.push_back({name, std::move(*node)});
        }
      }
    }
    for (Match& match : matches) {
      if (!S_ISLNK(match.node.mode)) continue;
      std::optional<TreeEntry> target = resolve(tree_, match.node.path);
      if (!target) {
        fail(ErrorCode::kNotFound, "'{}' matches the link '{}', whose target is missing", text,
             match.node.path);
      }
      match.node = std::move(*target);
    }
    return matches;
  }

  void add(Item item) {
    check_limit(items_.size() + 1, kMaxFiles, "files");
    budget_.spend(item.node.link_target.size());
    item.tree = &tree_;
    item.source = source_;
    items_.push_back(std::move(item));
  }

  // Adds an entry of a tree, after any folders above it that have not been added yet.
  void add_within(std::vector<Level>& levels, const std::string& path, const TreeEntry& node) {
    size_t depth = levels.size();
    while (!levels[depth - 1].added) --depth;
    for (Level& level : std::span(levels).subspan(depth)) {
      add({.name = join_path(guest::kParentFolders, level.path), .node = level.node});
      level.added = true;
    }
    Item item{.name = join_path(guest::kTreeTop, path), .node = node};
    if (S_ISREG(node.mode) && node.links > 1) {
      const auto [first, is_new] = first_names_.emplace(node.inode, item.name);
      if (!is_new) item.first_name = first->second;
    }
    add(std::move(item));
  }

  // Adds a folder's contents. If `kept` is not empty, only the paths that match that pattern are added.
  void add_tree(const TreeEntry& top, const std::vector<std::string>& kept) {
    IgnoreRules included;
    if (!kept.empty()) included.add((kept[0].starts_with('!') ? "\\" : "") + join(kept, "/"));
    // Down to the first wildcard, the component `kept[depth]` must match at that depth of the walk, so only
    // names that could match it are visited.
    const auto first_wildcard = static_cast<size_t>(std::ranges::find_if(kept, has_wildcard) - kept.begin());
    const auto names_in = [&](const TreeEntry& folder, size_t depth) {
      return depth <= first_wildcard && depth < kept.size() ? candidates(folder, kept[depth])
                                                            : tree_.names(folder);
    };
    add({.name = std::string(guest::kTreeTop), .node = top});
    std::vector<Level> levels{{.node = top,
                               .names = names_in(top, 0),
                               .exclusion = excluded_.evaluate(""),
                               .inclusion = included.evaluate(""),
                               .added = true}};
    while (!levels.empty()) {
      Level& folder = levels.back();
      if (folder.next == folder.names.size()) {
        levels.pop_back();
        continue;
      }
      const std::string& name = folder.names[folder.next++];
      budget_.spend(Budget::kEntryUnits);
      Level level{.path = join_path(folder.path, name),
                  .exclusion = excluded_.evaluate(folder.exclusion, name),
                  .inclusion = included.evaluate(folder.inclusion, name)};
      const bool is_included = kept.empty() || level.inclusion.ignored;
      if (!is_included && !level.inclusion.may_match_below()) continue;
      if (level.exclusion.ignored && !excluded_.may_except_below(level.exclusion)) continue;
      std::optional<TreeEntry> node = child(folder.node, name);
      if (!node) continue;
      level.added = is_included && !level.exclusion.ignored;
      if (level.added) add_within(levels, level.path, *node);
      if (!node->is_folder()) continue;
      level.names = names_in(*node, levels.size());
      level.node = std::move(*node);
      levels.push_back(std::move(level));
    }
  }

  Tree& tree_;
  const Selector& selector_;
  size_t source_ = 0;
  Budget budget_{kSelectionUnits, "its sources search too many files; name fewer, or leave some out"};
  IgnoreRules excluded_;
  std::map<std::string, std::vector<std::string>> listings_;
  std::map<std::pair<uint64_t, uint64_t>, std::string> first_names_;
  std::vector<Item> items_;
};

}  // namespace

void check_sources(Tree& tree, const Selector& selector, Budget& budget) {
  for (const std::string& text : selector.patterns) {
    budget.spend(kLookupUnits * static_cast<uint64_t>(2 + std::ranges::count(text, '/')));
    const SourcePath source(text, selector);
    find_start(tree, text, source);
    for (const std::string& pattern : source.wildcards) parse_name_pattern(pattern);
  }
}

std::vector<Item> select(Tree& tree, const Selector& selector) { return Selection(tree, selector).run(); }

Item make_item(const std::string& name, std::string content, mode_t permissions, time_t modified) {
  return {.name = join_path(guest::kSingleFiles, name),
          .node = {.path = name,
                   .mode = S_IFREG | permissions,
                   .size_bytes = content.size(),
                   .modified = {modified, 0}},
          .content = std::move(content)};
}

}  // namespace aenv::build
