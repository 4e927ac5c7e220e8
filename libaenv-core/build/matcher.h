#pragma once

#include <map>
#include <unordered_map>

#include "build/limits.h"
#include "build/pattern.h"

namespace aenv::build {

// Matches text against any number of patterns in one pass, without backtracking.
//
// The patterns form a trie, which runs as a nondeterministic automaton. Patterns with a common prefix share
// nodes, so the cost of a character hardly depends on the number of patterns. Crafted patterns can still keep
// many nodes active at once, so each visit to a node is charged to a budget. This class is not thread-safe.
class Matcher {
 public:
  // What one visit to a node costs.
  static constexpr uint64_t kVisitUnits = 8;

  // A match in progress.
  struct Attempt {
    uint32_t node = 0;
    size_t start = 0;  // where in the text it began
  };
  // Attempts are kept in the order in which they began.
  using Attempts = std::vector<Attempt>;

  Matcher() = default;
  explicit Matcher(const Pattern& pattern) { add(pattern, 0); }

  // Adds a pattern. `number` must be higher than that of every pattern added before.
  void add(const Pattern& pattern, uint32_t number);

  // Adds an attempt that begins at `start`.
  void begin(Attempts& attempts, size_t start, Budget& budget) const;
  // Advances the attempts over `text`, and drops those that can no longer match.
  void advance(Attempts& attempts, std::u32string_view text, Budget& budget) const;

  // The numbers of the patterns that match all the text that the attempt has consumed.
  [[nodiscard]] const std::vector<uint32_t>& matched(const Attempt& attempt) const {
    return nodes_[attempt.node].matched;
  }
  // The highest number of a pattern that the attempt may yet match.
  [[nodiscard]] uint32_t last_candidate(const Attempt& attempt) const {
    return nodes_[attempt.node].last_number;
  }

  // Whether a pattern matches all of the text.
  [[nodiscard]] bool matches(std::u32string_view text, Budget& budget) const;

 private:
  // A node of the trie. It stands for the token on the edge that leads to it.
  struct TrieNode {
    uint32_t wildcard = 0;  // that token's position in `wildcards_`, or 0 after a literal
    std::vector<uint32_t> wildcard_children;
    std::vector<uint32_t> matched;
    uint32_t last_number = 0;
    mutable uint64_t visited_in_round = 0;
  };

  uint32_t literal_child(uint32_t parent, char32_t character);
  uint32_t wildcard_child(uint32_t parent, const Token& token);
  [[nodiscard]] const Token& token_of(uint32_t node) const { return wildcards_[nodes_[node].wildcard]; }
  void enter(Attempts& attempts, Attempt attempt, Budget& budget) const;

  std::vector<TrieNode> nodes_ = std::vector<TrieNode>(1);
  std::vector<Token> wildcards_ = std::vector<Token>(1);
  std::unordered_map<uint64_t, uint32_t> literal_edges_;
  std::map<std::pair<uint32_t, Token>, uint32_t> wildcard_edges_;
  mutable uint64_t round_ = 0;
};

}  // namespace aenv::build
