#pragma once

// The one way to read YAML that people write. Scalars stay text as typed: 3.10 is not 3.1, and "no" is not
// false. Every error is kDamaged, and begins "FILE line N: ".

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/file.h"

namespace aenv::yaml {

struct Entry;

// Aliases and merge keys ("<<") have been expanded. In the accessors, `what` names the node for an error,
// as in "'env' must be ...".
class Node {
 public:
  // Whether the value is missing, or is "~" or "null" without quotes. Read as text, a null node gives what
  // was typed. Read as a list or a map, it is empty.
  [[nodiscard]] bool is_null() const { return kind_ == Kind::kNull; }
  [[nodiscard]] bool is_text() const { return kind_ == Kind::kText; }
  [[nodiscard]] bool is_list() const { return kind_ == Kind::kList; }
  [[nodiscard]] bool is_map() const { return kind_ == Kind::kMap; }

  [[nodiscard]] const std::string& text(std::string_view what) const;
  // Accepts true, yes, on or 1, and false, no, off or 0, in any letter case.
  [[nodiscard]] bool boolean(std::string_view what) const;
  [[nodiscard]] const std::vector<Node>& items(std::string_view what) const;
  // Returns the values of a list. A single value counts as a list of one.
  [[nodiscard]] std::vector<std::string> texts(std::string_view what) const;
  // Returns a map's entries in the order of the file. No key occurs twice.
  [[nodiscard]] const std::vector<Entry>& entries(std::string_view what) const;

  // Passes the node's text to `parse`, such as parse_size, and returns the result. The file and line are
  // added to any error.
  template <typename Parse>
  auto as(std::string_view what, Parse&& parse) const {
    const std::string& typed = text(what);
    try {
      return parse(typed);
    } catch (const Error& error) {
      reject("{}: {}", what, error.what());
    }
  }

  [[nodiscard]] int line() const { return line_; }
  // "FILE line N".
  [[nodiscard]] std::string place() const;

  template <typename... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    fail(ErrorCode::kDamaged, "{}: {}", place(), fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  friend class TreeBuilder;
  enum class Kind { kNull, kText, kList, kMap };

  [[noreturn]] void reject_kind(std::string_view what, std::string_view wanted) const;

  Kind kind_ = Kind::kNull;
  std::shared_ptr<const std::string> file_;
  int line_ = 1;
  std::string text_;
  std::vector<Node> items_;
  std::vector<Entry> entries_;
};

struct Entry {
  Node key;
  Node value;

  [[nodiscard]] const std::string& name() const { return key.text("a key"); }
};

// Parses one document, in UTF-8 or UTF-16, with any line ends. An empty file is a null node.
Node parse(std::string_view bytes, std::string_view file_name);
Node load(const Path& path);

// Returns the key in lower case, with "-" for each "_". Keys that aenv defines are compared in this form.
std::string canonical_key(std::string_view typed);

// A YAML map whose keys aenv defines. This object points into the node, which must outlive it.
class KnownKeys {
 public:
  // `known` holds canonical keys. Any other key is an error, "unknown NOUN 'x'". The message suggests the
  // nearest known key, or else gives `help`, or else lists all known keys.
  KnownKeys(const Node& map, std::span<const std::string_view> known, std::string_view noun = "key",
            std::string_view help = {});

  // Returns null if the key is absent, or has no value.
  [[nodiscard]] const Node* find(std::string_view key) const;
  [[nodiscard]] const Node& require(std::string_view key) const;

 private:
  const Node* map_;
};

}  // namespace aenv::yaml
