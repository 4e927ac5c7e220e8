#include "base/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <sstream>

#include "base/spelling.h"
#include "base/text.h"
#include "base/typed_text.h"

namespace aenv::yaml {
namespace {

constexpr uint64_t kMaxYamlFileBytes = 4 * kMiB;
// The memory that anchors and aliases may take. A few lines of them could otherwise stand for gigabytes.
constexpr uint64_t kMaxCopiedBytes = 32 * kMiB;
constexpr size_t kMaxNesting = 64;

// Returns `source` without the anchor ("&name") that it may begin with.
std::string_view past_anchor(std::string_view source) {
  if (!source.starts_with('&')) return source;
  const size_t next = source.find_first_not_of(" \t\n", source.find_first_of(" \t\n,]}"));
  return source.substr(std::min(next, source.size()));
}

bool quote_is_closed(std::string_view source) {
  const char quote = source[0];
  for (size_t i = 1; i < source.size(); ++i) {
    const bool escape = quote == '"' ? source[i] == '\\' : source.substr(i).starts_with("''");
    if (escape) {
      ++i;
    } else if (source[i] == quote) {
      return true;
    }
  }
  return false;
}

// Looks for a tab or a no-break space, which an editor shows as spaces but YAML treats differently, in the
// line of an error and the line before. Returns a hint to append to the message.
std::string invisible_character_hint(std::string_view source, int error_line) {
  int number = 0;
  for (const std::string_view line : split(source, '\n')) {
    if (++number < error_line - 1 || number > error_line) continue;
    if (line.substr(0, line.find_first_not_of(" \t")).find('\t') != std::string_view::npos)
      return fmt::format("; line {} is indented with a tab, and needs spaces", number);
    if (line.find("\u00a0") != std::string_view::npos)
      return fmt::format("; line {} has a no-break space", number);
  }
  return {};
}

}  // namespace

// Builds the tree from yaml-cpp's events. The library's own tree forgets how a null was spelt, allows a key
// twice, and may hold cycles.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::string_view source, std::string_view file_name)
      : source_(source), file_(std::make_shared<const std::string>(file_name)) {}

  // The document that was just read.
  Node take() {
    anchors_.clear();
    return std::exchange(root_, std::nullopt).value_or(node_at(YAML::Mark()));
  }

  [[nodiscard]] Node node_at(const YAML::Mark& mark, Node::Kind kind = Node::Kind::kNull) const {
    Node node;
    node.kind_ = kind;
    node.file_ = file_;
    node.line_ = std::max(mark.line, 0) + 1;
    return node;
  }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Node node = node_at(mark);
    // If a value was left out, yaml-cpp gives it the position of whatever follows, which may be the next key.
    const std::string_view source = source_at(mark);
    const std::string_view word = source.substr(0, source.find_first_of(" \t\n,]}:"));
    const bool is_key = trim(source.substr(word.size(), 80)).starts_with(':');
    const Node* key = !open_.empty() && open_.back().key ? &*open_.back().key : nullptr;
    if ((word == "~" || to_lower(word) == "null") && !(is_key && key != nullptr)) {
      node.text_ = word;
    } else if (key != nullptr) {
      node.line_ = key->line_;
    }
    add(std::move(node), anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    Node node = node_at(mark, Node::Kind::kText);
    const std::string_view source = source_at(mark);
    // YAML would read the "!" of the command "! grep x" as a tag, and silently drop it.
    if (source.starts_with('!') && !source.starts_with("!!str")) {
      node.reject("a value that begins with '!' needs quotes");
    }
    // yaml-cpp lets the end of the file close a quote.
    if ((source.starts_with('"') || source.starts_with('\'')) && !quote_is_closed(source)) {
      node.reject("the quote that opens here is never closed");
    }
    if (value.find('\0') != std::string::npos) node.reject("a value cannot hold a NUL character");
    node.text_ = value;
    add(std::move(node), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) node_at(mark).reject("an alias cannot be inside its own anchor");
    charge_for_copy(found->second, open_.size(), node_at(mark));
    add(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(node_at(mark, Node::Kind::kList), anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(node_at(mark, Node::Kind::kMap), anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  // A list or a map whose end has not come yet.
  struct Collection {
    Node node;
    YAML::anchor_t anchor;
    std::optional<Node> key;  // waits for its value
    std::set<std::string> names;
    // Entries from "<<". Each is added only if the map has no such key of its own.
    std::vector<Entry> merged;
  };

  [[nodiscard]] std::string_view source_at(const YAML::Mark& mark) const {
    return past_anchor(source_.substr(std::min(static_cast<size_t>(mark.pos), source_.size())));
  }

  void charge_for_copy(const Node& node, size_t depth, const Node& cause) {
    copied_bytes_ += sizeof(Node) + node.text_.size();
    if (copied_bytes_ > kMaxCopiedBytes || depth > kMaxNesting) {
      cause.reject("the aliases expand to too much");
    }
    for (const Node& item : node.items_) charge_for_copy(item, depth + 1, cause);
    for (const Entry& entry : node.entries_) {
      charge_for_copy(entry.key, depth + 1, cause);
      charge_for_copy(entry.value, depth + 1, cause);
    }
  }

  void open(Node node, YAML::anchor_t anchor) {
    if (open_.size() == kMaxNesting) node.reject("nested more than {} deep", kMaxNesting);
    open_.push_back({.node = std::move(node), .anchor = anchor});
  }

  void close() {
    Collection done = std::move(open_.back());
    open_.pop_back();
    for (Entry& entry : done.merged) {
      if (done.names.insert(entry.name()).second) done.node.entries_.push_back(std::move(entry));
    }
    add(std::move(done.node), done.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      charge_for_copy(node, 0, node);
      anchors_[anchor] = node;
    }
    if (open_.empty()) {
      root_ = std::move(node);
    } else if (Collection& parent = open_.back(); parent.node.is_list()) {
      parent.node.items_.push_back(std::move(node));
    } else if (!parent.key) {
      if (node.is_list() || node.is_map()) node.reject("a value that begins with '{{' or '[' needs quotes");
      parent.key = std::move(node);
    } else {
      add_entry(parent, {*std::exchange(parent.key, std::nullopt), std::move(node)});
    }
  }

  static void add_entry(Collection& map, Entry entry) {
    if (entry.name() == "<<") {
      const Node& value = entry.value;
      for (const Node& other : value.is_list() ? std::span(value.items_) : std::span(&value, 1)) {
        const std::vector<Entry>& entries = other.entries("'<<'");
        map.merged.insert(map.merged.end(), entries.begin(), entries.end());
      }
      return;
    }
    if (!map.names.insert(entry.name()).second) entry.key.reject("'{}' is set twice", entry.name());
    map.node.entries_.push_back(std::move(entry));
  }

  std::string_view source_;
  std::shared_ptr<const std::string> file_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  uint64_t copied_bytes_ = 0;
  std::optional<Node> root_;
};

std::string Node::place() const { return fmt::format("{} line {}", file_ ? *file_ : "", line_); }

void Node::reject_kind(std::string_view what, std::string_view wanted) const {
  const std::string found = is_list() ? "a list" : is_map() ? "'key: value'" : fmt::format("'{:.60}'", text_);
  reject("expected {} for {}, not {}", wanted, what, found);
}

const std::string& Node::text(std::string_view what) const {
  if (is_map()) reject("expected one value for {}, not 'key: value'; quote text that holds ': '", what);
  if (is_list()) reject_kind(what, "one value");
  return text_;
}

bool Node::boolean(std::string_view what) const {
  const std::string word = to_lower(text(what));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  reject_kind(what, "true or false");
}

const std::vector<Node>& Node::items(std::string_view what) const {
  if (!is_list() && !is_null()) reject_kind(what, "a list");
  return items_;
}

std::vector<std::string> Node::texts(std::string_view what) const {
  if (is_text()) return {text_};
  std::vector<std::string> values;
  for (const Node& item : items(what)) values.push_back(item.text(fmt::format("each item of {}", what)));
  return values;
}

const std::vector<Entry>& Node::entries(std::string_view what) const {
  if (!is_map() && !is_null()) reject_kind(what, "lines of 'key: value'");
  return entries_;
}

Node parse(std::string_view bytes, std::string_view file_name) {
  std::string source = decode_typed_text(bytes, file_name);
  // In YAML a CR by itself ends a line too, but yaml-cpp takes it for a part of the line.
  std::ranges::replace(source, '\r', '\n');
  std::istringstream stream(source);
  TreeBuilder builder(source, file_name);
  try {
    YAML::Parser parser(stream);
    parser.HandleNextDocument(builder);
    Node document = builder.take();
    // A trailing "---" makes one empty document. At a stray comma, yaml-cpp makes empty documents endlessly,
    // so only one is tolerated.
    for (bool first = true; parser.HandleNextDocument(builder); first = false) {
      const Node extra = builder.take();
      if (!extra.is_null() || !first) extra.reject("more follows the end of the document");
    }
    return document;
  } catch (const YAML::Exception& error) {
    const Node place = builder.node_at(error.mark);
    place.reject("not valid YAML: {}{}", error.msg, invisible_character_hint(source, place.line()));
  }
}

Node load(const Path& path) { return parse(read_file(path, kMaxYamlFileBytes), path.native()); }

std::string canonical_key(std::string_view typed) {
  std::string key = to_lower(trim(typed));
  std::replace(key.begin(), key.end(), '_', '-');
  return key;
}

KnownKeys::KnownKeys(const Node& map, std::span<const std::string_view> known, std::string_view noun,
                     std::string_view help)
    : map_(&map) {
  if (!map.is_map() && !map.is_null()) map.reject("expected lines of 'key: value'");
  std::set<std::string> seen;
  for (const Entry& entry : map.entries(noun)) {
    const std::string key = canonical_key(entry.name());
    if (!seen.insert(key).second) entry.key.reject("'{}' is set twice", key);
    if (std::find(known.begin(), known.end(), key) != known.end()) continue;
    std::string remedy(help);
    if (const std::string_view closest = closest_word(key, known); !closest.empty()) {
      remedy = fmt::format("did you mean '{}'?", closest);
    } else if (remedy.empty()) {
      remedy = "choose from " + join({known.begin(), known.end()}, ", ");
    }
    entry.key.reject("unknown {} '{}'; {}", noun, entry.name(), remedy);
  }
}

const Node* KnownKeys::find(std::string_view key) const {
  for (const Entry& entry : map_->entries(key)) {
    if (canonical_key(entry.name()) == key) return entry.value.is_null() ? nullptr : &entry.value;
  }
  return nullptr;
}

const Node& KnownKeys::require(std::string_view key) const {
  const Node* value = find(key);
  if (value == nullptr) map_->reject("'{}' is missing", key);
  return *value;
}

}  // namespace aenv::yaml
