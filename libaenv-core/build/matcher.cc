#include "build/matcher.h"

#include <algorithm>

namespace aenv::build {
namespace {

using Kind = Token::Kind;

uint64_t edge_key(uint32_t parent, char32_t character) { return uint64_t{parent} << 32 | character; }

bool set_holds(const Token& set, char32_t character) {
  for (size_t at = 0; at < set.ranges.size(); at += 2) {
    if (set.ranges[at] <= character && character <= set.ranges[at + 1]) return !set.negated;
  }
  return set.negated;
}

}  // namespace

uint32_t Matcher::literal_child(uint32_t parent, char32_t character) {
  const auto [edge, is_new] =
      literal_edges_.try_emplace(edge_key(parent, character), static_cast<uint32_t>(nodes_.size()));
  if (is_new) nodes_.emplace_back();
  return edge->second;
}

uint32_t Matcher::wildcard_child(uint32_t parent, const Token& token) {
  const auto [edge, is_new] =
      wildcard_edges_.try_emplace({parent, token}, static_cast<uint32_t>(nodes_.size()));
  if (is_new) {
    nodes_[parent].wildcard_children.push_back(edge->second);
    nodes_.push_back({.wildcard = static_cast<uint32_t>(wildcards_.size())});
    wildcards_.push_back(token);
  }
  return edge->second;
}

void Matcher::add(const Pattern& pattern, uint32_t number) {
  uint32_t node = 0;
  nodes_[node].last_number = number;
  for (const Token& token : pattern) {
    const uint32_t parent = node;
    node =
        token.kind == Kind::kLiteral ? literal_child(parent, token.character) : wildcard_child(parent, token);
    nodes_[node].last_number = number;
    if (token.kind != Kind::kFolders) continue;
    // kFolders matches either nothing, or any text followed by a slash. For the second case, add another path
    // to the same node. That path's token differs from a plain "**", so that no other pattern shares its
    // node.
    const uint32_t within = wildcard_child(parent, {.kind = Kind::kAnything, .character = U'/'});
    nodes_[within].last_number = number;
    literal_edges_[edge_key(within, U'/')] = node;
  }
  nodes_[node].matched.push_back(number);
}

// Adds the attempt, and every attempt that is reachable from it without consuming a character. Nodes that
// were already visited in this round are skipped.
void Matcher::enter(Attempts& attempts, Attempt attempt, Budget& budget) const {
  const auto visit = [&](uint32_t node) {
    budget.spend(kVisitUnits);
    if (std::exchange(nodes_[node].visited_in_round, round_) != round_)
      attempts.push_back({node, attempt.start});
  };
  size_t next = attempts.size();
  for (visit(attempt.node); next < attempts.size(); ++next) {
    for (const uint32_t child : nodes_[attempts[next].node].wildcard_children) {
      token_of(child).kind == Kind::kSet ? budget.spend(1) : visit(child);
    }
  }
}

void Matcher::begin(Attempts& attempts, size_t start, Budget& budget) const {
  ++round_;
  for (const Attempt& attempt : attempts) nodes_[attempt.node].visited_in_round = round_;
  enter(attempts, {0, start}, budget);
}

void Matcher::advance(Attempts& attempts, std::u32string_view text, Budget& budget) const {
  Attempts next;
  for (const char32_t character : text) {
    if (attempts.empty()) return;
    ++round_;
    for (const Attempt& attempt : attempts) {
      const Token& own = token_of(attempt.node);
      if (own.kind == Kind::kAnything || (own.kind == Kind::kRun && character != own.character))
        enter(next, attempt, budget);
      if (const auto edge = literal_edges_.find(edge_key(attempt.node, character));
          edge != literal_edges_.end())
        enter(next, {edge->second, attempt.start}, budget);
      for (const uint32_t child : nodes_[attempt.node].wildcard_children) {
        const Token& token = token_of(child);
        budget.spend(token.ranges.size());
        if (token.kind == Kind::kSet && set_holds(token, character))
          enter(next, {child, attempt.start}, budget);
      }
    }
    attempts.swap(next);
    next.clear();
  }
}

bool Matcher::matches(std::u32string_view text, Budget& budget) const {
  Attempts attempts;
  begin(attempts, 0, budget);
  advance(attempts, text, budget);
  return std::ranges::any_of(attempts, [&](const Attempt& attempt) { return !matched(attempt).empty(); });
}

}  // namespace aenv::build
